// Stands in for a vendor's OpenCL library, in front of the real driver. What it does not define comes from that one.
//
//   REAL         the path of the real library, with which this is also linked
//   CPU          if given, what PoCL 3.0 must call this CPU in place of WRONG_CPU; device/unknown_cpu.py says why
//   EMPTY        it lists no platform
//   PIXEL        it must be switched on, and hands out its functions itself
//   MALI         it has an old Mali's name, limits and timer, and no argument info, and fails on what is past them

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef void* Object;
#define QUERY uint32_t question, size_t room, void *answer, size_t *size
#define CALL_REAL(name, ...) ((__typeof__(&name))real(#name))(__VA_ARGS__)

static void* real(const char* name) { return dlsym(dlopen(REAL, RTLD_NOW), name); }

static int no_platforms(uint32_t room, Object* platforms, uint32_t* count) { return -1001; }

#ifdef CPU
static int holds(int memory, char* address, const char* text) {
  char found[32] = "";
  return pread(memory, found, strlen(text) + 1, (off_t)address) > 0 && !strcmp(found, text);
}

int clGetDeviceIDs(Object platform, uint64_t type, uint32_t room, Object* devices, uint32_t* count) {
  const int status = CALL_REAL(clGetDeviceIDs, platform, type, room, devices, count);
  const int memory = open("/proc/self/mem", O_RDWR);
  char* record[256] = {0};
  if (!status && devices && pread(memory, record, sizeof record, (off_t)devices[0]) > 0)
    for (int i = 0; i < 255; i++)
      if (holds(memory, record[i], "x86_64-unknown-linux-gnu") && holds(memory, record[i + 1], WRONG_CPU))
        if (pwrite(memory, CPU, sizeof CPU, (off_t)record[i + 1]) < 0) abort();
  close(memory);
  return status;
}
#endif

#if defined(EMPTY) || defined(PIXEL)
int clGetPlatformIDs(uint32_t room, Object* platforms, uint32_t* count) { return no_platforms(room, platforms, count); }
#endif

#ifdef PIXEL
static int is_enabled;

void enableOpenCL(void) { is_enabled = 1; }

void* loadOpenCLPointer(const char* name) {
#ifdef CPU
  if (!strcmp(name, "clGetDeviceIDs")) return clGetDeviceIDs;
#endif
  return is_enabled ? real(name) : NULL;
}
#endif

#ifdef MALI
enum { MOST_ITEMS = 256, LOCAL_BYTES = 32 << 10, ARGUMENT_BYTES = 1024, MOST_QUEUED = 8, OUT_OF_RESOURCES = -5 };
static int unfinished;
static size_t argument_bytes;

static int give(const void* value, size_t length, size_t room, void* answer, size_t* size) {
  if (answer) memcpy(answer, value, length < room ? length : room);
  if (size) *size = length;
  return 0;
}
#define GIVE(type, ...) give(&(type){__VA_ARGS__}, sizeof(type), room, answer, size)

int clGetDeviceInfo(Object device, QUERY) {
  switch (question) {
    case 0x1000: return GIVE(uint64_t, 4);  // A GPU.
    case 0x1002: return GIVE(uint32_t, 1);  // Compute units.
    case 0x1004: return GIVE(size_t, MOST_ITEMS);
    case 0x1005: return GIVE(size_t[3], MOST_ITEMS, MOST_ITEMS, MOST_ITEMS);
    case 0x1023: return GIVE(uint64_t, LOCAL_BYTES);
    case 0x102B: return give("Mali-T860", 10, room, answer, size);
    case 0x105B:
    case 0x106F: return -30;  // Questions of later versions of OpenCL.
  }
  return CALL_REAL(clGetDeviceInfo, device, question, room, answer, size);
}

int clGetKernelWorkGroupInfo(Object kernel, Object device, QUERY) {
  if (question == 0x11B0) return GIVE(size_t, MOST_ITEMS);
  return CALL_REAL(clGetKernelWorkGroupInfo, kernel, device, question, room, answer, size);
}

int clGetKernelArgInfo(Object kernel, uint32_t index, QUERY) { return -19; }

int clSetKernelArg(Object kernel, uint32_t index, size_t size, const void* value) {
  argument_bytes = (index ? argument_bytes : 0) + (value ? size : sizeof(Object));
  return argument_bytes > ARGUMENT_BYTES ? OUT_OF_RESOURCES : CALL_REAL(clSetKernelArg, kernel, index, size, value);
}

int clEnqueueNDRangeKernel(Object queue, Object kernel, uint32_t rank, const size_t* offset, const size_t* global,
                           const size_t* local, uint32_t count, const Object* events, Object* event) {
  uint64_t local_bytes = 0, items = 1;
  clGetKernelWorkGroupInfo(kernel, NULL, 0x11B2, sizeof local_bytes, &local_bytes, NULL);
  for (uint32_t axis = 0; local && axis < rank; axis++) items *= local[axis];
  if (items > MOST_ITEMS) return -54;
  if (local_bytes > LOCAL_BYTES || unfinished == MOST_QUEUED) return OUT_OF_RESOURCES;
  unfinished++;
  if (offset) fputs("a piece\n", stderr);
  return CALL_REAL(clEnqueueNDRangeKernel, queue, kernel, rank, offset, global, local, count, events, event);
}

int clWaitForEvents(uint32_t count, const Object* events) {
  unfinished -= unfinished > 0;
  return CALL_REAL(clWaitForEvents, count, events);
}

// The timer steps by 1 us, on a clock that is slowed so that a small kernel takes less than a step.
int clGetEventProfilingInfo(Object event, QUERY) {
  const int status = CALL_REAL(clGetEventProfilingInfo, event, question, room, answer, size);
  *(uint64_t*)answer = *(uint64_t*)answer / 200000 * 1000;
  return status;
}
#endif
