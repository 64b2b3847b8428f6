// The part of OpenCL's interface that the agent uses. The functions are found at run time, in the vendor's library.
#pragma once

#include "frames.h"

typedef void* Object;  // Any of OpenCL's: a platform, device, context, queue, program, kernel, memory or event.

typedef struct {
  uint32_t channel_order, channel_type;
} ImageFormat;

typedef struct {
  uint32_t type;
  size_t width, height, depth, layers, row_pitch, slice_pitch;
  uint32_t mip_levels, samples;
  Object buffer;
} ImageDescription;

enum {
  CL_RUNNING = 1,
  CL_MEM_READ_WRITE = 1,
  CL_QUEUE_PROFILING_ENABLE = 2,
  CL_CONTEXT_PLATFORM = 0x1084,
  CL_MEM_OBJECT_IMAGE2D = 0x10F1,
  CL_MEM_OBJECT_IMAGE3D = 0x10F2,
  CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
  CL_IMAGE_ELEMENT_SIZE = 0x1111,
  CL_PROGRAM_BINARY_SIZES = 0x1165,
  CL_PROGRAM_BINARIES = 0x1166,
  CL_PROGRAM_BUILD_LOG = 0x1183,
  CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE = 0x1185,
  CL_KERNEL_FUNCTION_NAME = 0x1190,
  CL_KERNEL_NUM_ARGS = 0x1191,
  CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
  CL_KERNEL_COMPILE_WORK_GROUP_SIZE = 0x11B1,
  CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
  CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
  CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
  CL_PROFILING_COMMAND_START = 0x1282,
  CL_PROFILING_COMMAND_END = 0x1283,
};

// The last parameters of every query: the question, the room for the answer, the answer, and its size.
#define QUERY uint32_t, size_t, void*, size_t*
// Those of every command: the events to wait for, and its own.
#define EVENTS uint32_t, const Object*, Object*

// Each function of OpenCL 1.2 that is needed, as X(result, name without "cl", parameters).
#define OPENCL_FUNCTIONS(X)                                                                                       \
  X(int, GetPlatformIDs, uint32_t, Object*, uint32_t*)                                                            \
  X(int, GetPlatformInfo, Object, QUERY)                                                                          \
  X(int, GetDeviceIDs, Object, uint64_t, uint32_t, Object*, uint32_t*)                                            \
  X(int, GetDeviceInfo, Object, QUERY)                                                                            \
  X(Object, CreateContext, const intptr_t*, uint32_t, const Object*, void*, void*, int*)                          \
  X(Object, CreateCommandQueue, Object, Object, uint64_t, int*)                                                   \
  X(int, GetSupportedImageFormats, Object, uint64_t, uint32_t, uint32_t, ImageFormat*, uint32_t*)                 \
  X(Object, CreateBuffer, Object, uint64_t, size_t, void*, int*)                                                  \
  X(Object, CreateSubBuffer, Object, uint64_t, uint32_t, const void*, int*)                                       \
  X(Object, CreateImage, Object, uint64_t, const ImageFormat*, const ImageDescription*, void*, int*)              \
  X(int, GetImageInfo, Object, QUERY)                                                                             \
  X(int, RetainMemObject, Object)                                                                                 \
  X(int, ReleaseMemObject, Object)                                                                                \
  X(Object, CreateSampler, Object, uint32_t, uint32_t, uint32_t, int*)                                            \
  X(int, ReleaseSampler, Object)                                                                                  \
  X(Object, CreateProgramWithSource, Object, uint32_t, const char**, const size_t*, int*)                         \
  X(Object, CreateProgramWithBinary, Object, uint32_t, const Object*, const size_t*, const char**, int*, int*)    \
  X(int, BuildProgram, Object, uint32_t, const Object*, const char*, void*, void*)                                \
  X(int, GetProgramInfo, Object, QUERY)                                                                           \
  X(int, GetProgramBuildInfo, Object, Object, QUERY)                                                              \
  X(int, ReleaseProgram, Object)                                                                                  \
  X(Object, CreateKernel, Object, const char*, int*)                                                              \
  X(int, CreateKernelsInProgram, Object, uint32_t, Object*, uint32_t*)                                            \
  X(int, GetKernelInfo, Object, QUERY)                                                                            \
  X(int, GetKernelWorkGroupInfo, Object, Object, QUERY)                                                           \
  X(int, SetKernelArg, Object, uint32_t, size_t, const void*)                                                     \
  X(int, ReleaseKernel, Object)                                                                                   \
  X(int, EnqueueReadBuffer, Object, Object, uint32_t, size_t, size_t, void*, EVENTS)                              \
  X(int, EnqueueWriteBuffer, Object, Object, uint32_t, size_t, size_t, const void*, EVENTS)                       \
  X(int, EnqueueCopyBuffer, Object, Object, Object, size_t, size_t, size_t, EVENTS)                               \
  X(int, EnqueueFillBuffer, Object, Object, const void*, size_t, size_t, size_t, EVENTS)                          \
  X(int, EnqueueReadImage, Object, Object, uint32_t, const size_t*, const size_t*, size_t, size_t, void*, EVENTS) \
  X(int, EnqueueWriteImage, Object, Object, uint32_t, const size_t*, const size_t*, size_t, size_t, const void*,  \
    EVENTS)                                                                                                       \
  X(int, EnqueueCopyImage, Object, Object, Object, const size_t*, const size_t*, const size_t*, EVENTS)           \
  X(int, EnqueueCopyBufferToImage, Object, Object, Object, size_t, const size_t*, const size_t*, EVENTS)          \
  X(int, EnqueueNDRangeKernel, Object, Object, uint32_t, const size_t*, const size_t*, const size_t*, EVENTS)     \
  X(int, Flush, Object)                                                                                           \
  X(int, Finish, Object)                                                                                          \
  X(int, WaitForEvents, uint32_t, const Object*)                                                                  \
  X(int, GetEventInfo, Object, QUERY)                                                                             \
  X(int, GetEventProfilingInfo, Object, QUERY)                                                                    \
  X(int, ReleaseEvent, Object)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
  OPENCL_FUNCTIONS(DECLARE)
  DECLARE(Object, CreateProgramWithIL, Object, const void*, size_t, int*)  // NULL before OpenCL 2.1.
} Functions;

extern Functions cl;

// Calls a function that returns a status. On failure it is false, and `reply` becomes the error.
#define TRY(name, ...) succeeded(reply, "cl" #name, cl.name(__VA_ARGS__))

// Loads the first of `libraries` that has a device, and adds to `greeting` what it tried and what it found.
void load_driver(char** libraries, Frame* greeting);

// The device with these places in the greeting, and its platform. False if there is none.
bool find_device(int64_t platform_index, int64_t device_index, Object* platform, Object* device);
