// An OpenCL library that runs no kernel, for where no real driver can be had or trusted: on arm64 under qemu, and
// under AddressSanitizer. Its memory is malloc's and it checks no range, so every overrun is the agent's and shows.

#include <stdlib.h>
#include <string.h>

#include "opencl.h"

#define ANSWER uint32_t question, size_t room, void *answer, size_t *size
#define WAITS uint32_t count, const Object *events, Object *event

typedef struct {
  int references;
  char* bytes;
} Thing;

static Thing the_device;

static Object make(size_t size, int* status) {
  *status = size > 1 << 20 ? -61 : 0;
  if (*status) return NULL;
  Thing* thing = malloc(sizeof *thing);
  *thing = (Thing){1, calloc(size, 1)};
  return thing;
}

static int release(Thing* thing) {
  if (!--thing->references) free(thing->bytes), free(thing);
  return 0;
}

static int give(const void* value, size_t length, size_t room, void* answer, size_t* size) {
  if (answer) memcpy(answer, value, length < room ? length : room);
  if (size) *size = length;
  return 0;
}

static int give_number(uint64_t number, size_t room, void* answer, size_t* size) {
  return give(&number, 8, room, answer, size);
}

static int list_one(Object* items, uint32_t* count) { return *items = &the_device, *count = 1, 0; }

static int queued(Object* event) {
  int status = 0;
  if (event) *event = make(0, &status);
  return status;
}

static size_t bytes_in(const size_t* region) { return 16 * region[0] * region[1] * region[2]; }
static char* at(Thing* memory, size_t offset) { return memory->bytes + offset; }
static int move(void* to, const void* from, size_t size, Object* event) {
  return memmove(to, from, size), queued(event);
}

int clGetPlatformIDs(uint32_t room, Object* platforms, uint32_t* count) { return list_one(platforms, count); }
int clGetDeviceIDs(Object p, uint64_t type, uint32_t room, Object* devices, uint32_t* count) {
  return list_one(devices, count);
}
int clGetPlatformInfo(Object platform, ANSWER) { return give("Paper", 6, room, answer, size); }

int clGetDeviceInfo(Object device, ANSWER) {
  if (question == 0x102B) return give("QUALCOMM Adreno(TM)", 20, room, answer, size);
  if (question == 0x102F) return give("OpenCL 2.0 Adreno(TM) 640", 26, room, answer, size);
  return give_number(4, room, answer, size);
}

Object clCreateContext(const intptr_t* p, uint32_t n, const Object* d, void* f, void* u, int* status) {
  return make(0, status);
}
Object clCreateCommandQueue(Object context, Object device, uint64_t flags, int* status) { return make(0, status); }
Object clCreateBuffer(Object context, uint64_t flags, size_t size, void* host, int* status) {
  return make(size, status);
}
Object clCreateSubBuffer(Object whole, uint64_t flags, uint32_t type, const void* r, int* status) {
  return make(0, status);
}
Object clCreateSampler(Object context, uint32_t n, uint32_t a, uint32_t f, int* status) { return make(0, status); }
Object clCreateKernel(Object program, const char* name, int* status) { return make(strlen(name), status); }

Object clCreateImage(Object c, uint64_t flags, const ImageFormat* f, const ImageDescription* d, void* host,
                     int* status) {
  const size_t depth = d->depth + d->layers, region[] = {d->width, d->height ? d->height : 1, depth ? depth : 1};
  return make(region[0] > 99 || region[1] > 99 || region[2] > 99 ? SIZE_MAX : bytes_in(region), status);
}

Object clCreateProgramWithSource(Object context, uint32_t count, const char** text, const size_t* size, int* status) {
  return make(strnlen(*text, *size), status);
}

int clGetImageInfo(Object image, ANSWER) { return give_number(16, room, answer, size); }
int clGetEventInfo(Object event, ANSWER) { return give_number(0, room, answer, size); }
int clGetEventProfilingInfo(Object event, ANSWER) { return give_number(question, room, answer, size); }
int clRetainMemObject(Thing* memory) { return memory->references++, 0; }
int clSetKernelArg(Object kernel, uint32_t index, size_t size, const void* value) {
  char copy[8];
  if (value && size > sizeof copy) return -51;
  return value ? move(copy, value, size, NULL) : 0;
}

int clEnqueueReadBuffer(Object q, Object from, uint32_t b, size_t offset, size_t size, void* to, WAITS) {
  return move(to, at(from, offset), size, event);
}
int clEnqueueWriteBuffer(Object q, Object to, uint32_t b, size_t offset, size_t size, const void* from, WAITS) {
  return move(at(to, offset), from, size, event);
}
int clEnqueueCopyBuffer(Object q, Object from, Object to, size_t from_offset, size_t to_offset, size_t size, WAITS) {
  return move(at(to, to_offset), at(from, from_offset), size, event);
}
int clEnqueueFillBuffer(Object q, Object to, const void* bits, size_t width, size_t offset, size_t size, WAITS) {
  return memset(at(to, offset), ((const char*)bits)[width - 1], size), queued(event);
}
int clEnqueueReadImage(Object q, Object from, uint32_t b, Object o, size_t* region, size_t r, size_t s, void* to,
                       WAITS) {
  return move(to, at(from, 0), bytes_in(region), event);
}
int clEnqueueWriteImage(Object q, Object to, uint32_t b, Object o, size_t* region, size_t r, size_t s, void* from,
                        WAITS) {
  return move(at(to, 0), from, bytes_in(region), event);
}
int clEnqueueNDRangeKernel(Object q, Object kernel, uint32_t rank, size_t* offset, size_t* global, size_t* local,
                           WAITS) {
  return global[rank - 1] ? queued(event) : -63;
}

#define RELEASES(name) int clRelease##name(Thing *thing) { return release(thing); }
RELEASES(MemObject) RELEASES(Sampler) RELEASES(Program) RELEASES(Kernel) RELEASES(Event)

#define RETURNS(status, name) int cl##name(void) { return status; }
RETURNS(0, BuildProgram) RETURNS(0, Flush) RETURNS(0, Finish) RETURNS(0, WaitForEvents)
RETURNS(-59, GetSupportedImageFormats) RETURNS(-59, GetProgramInfo) RETURNS(-59, GetProgramBuildInfo)
RETURNS(-59, CreateKernelsInProgram) RETURNS(-59, GetKernelInfo) RETURNS(-59, GetKernelWorkGroupInfo)
RETURNS(-59, EnqueueCopyImage) RETURNS(-59, EnqueueCopyBufferToImage)

Object clCreateProgramWithBinary(Object c, uint32_t n, Object d, Object size, Object binary, int *each, int *status) {
  return *status = -42, NULL;
}
