// Finds the vendor's library, and lists its devices. The driver's answers go to the host as they are.

#include <dlfcn.h>

#include "opencl.h"

Functions cl;

enum { MOST_LISTED = 32 };  // Platforms, and devices of each.
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu

// Each blob of the greeting has a number that says what it is: one of these, or the question that it answers.
enum { TRIED = 1, REASON, PLATFORM, DEVICE, VARIABLE };

// The questions of clGetPlatformInfo and clGetDeviceInfo that remote/listing.py names.
static const uint32_t PLATFORM_QUESTIONS[] = {0x0901, 0x0902};
static const uint32_t DEVICE_QUESTIONS[] = {
    0x1000, 0x1002, 0x1004, 0x1005, 0x100D, 0x1010, 0x1011, 0x1012, 0x1013, 0x1014, 0x1015, 0x1016, 0x101E, 0x101F,
    0x1020, 0x1023, 0x1027, 0x1028, 0x102B, 0x102D, 0x102F, 0x1030, 0x1035, 0x1040, 0x1041, 0x105B, 0x106F,
};

extern char** environ;

static uint32_t list_platforms(Object* platforms) {
  uint32_t count = 0;
  if (cl.GetPlatformIDs(MOST_LISTED, platforms, &count)) return 0;
  // Two files that name one driver give the same handle twice.
  uint32_t distinct = 0;
  for (uint32_t i = 0; i < count && i < MOST_LISTED; i++) {
    uint32_t first = 0;
    while (platforms[first] != platforms[i]) first++;
    if (first >= distinct) platforms[distinct++] = platforms[i];
  }
  return distinct;
}

static uint32_t list_devices(Object platform, Object* devices) {
  uint32_t count = 0;
  if (cl.GetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_LISTED, devices, &count)) return 0;
  return count < MOST_LISTED ? count : MOST_LISTED;
}

bool find_device(int64_t platform_index, int64_t device_index, Object* platform, Object* device) {
  Object platforms[MOST_LISTED], devices[MOST_LISTED];
  if (!cl.GetPlatformIDs || platform_index < 0 || platform_index >= list_platforms(platforms)) return false;
  if (device_index < 0 || device_index >= list_devices(platforms[platform_index], devices)) return false;
  *platform = platforms[platform_index], *device = devices[device_index];
  return true;
}

// Fills `cl` from a library. Gives the reason if that cannot serve, or else NULL.
static const char* load_library(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return dlerror();
  // A Pixel's library must be switched on, and hands out its functions itself.
  void (*enable)(void) = (void (*)(void))dlsym(library, "enableOpenCL");
  void* (*find)(const char*) = (void* (*)(const char*))dlsym(library, "loadOpenCLPointer");
  if (enable) enable();
#define FIND(name) (cl.name = (__typeof__(cl.name))(find ? find("cl" #name) : dlsym(library, "cl" #name)))
#define REQUIRE(result, name, ...) \
  if (!FIND(name)) return "it lacks cl" #name ", and OpenCL 1.2 is needed";
  OPENCL_FUNCTIONS(REQUIRE)
  FIND(CreateProgramWithIL);

  Object platforms[MOST_LISTED], devices[MOST_LISTED];
  const uint32_t count = list_platforms(platforms);
  for (uint32_t i = 0; i < count; i++)
    if (list_devices(platforms[i], devices)) return NULL;
  return count ? "it lists no device" : "it lists no platform";
}

static void add_fact(Frame* greeting, int kind, const char* text) {
  add_number(greeting, kind), add_text(greeting, text);
}

// Leaves out a question that the driver does not know.
static void add_answer(Frame* greeting, int (*query)(Object, QUERY), Object object, uint32_t question) {
  size_t size = 0;
  if (query(object, question, 0, NULL, &size)) return;
  add_number(greeting, question);
  query(object, question, size, add_blob(greeting, size), NULL);
}

static void describe_devices(Frame* greeting) {
  Object platforms[MOST_LISTED], devices[MOST_LISTED];
  for (uint32_t p = 0, platform_count = list_platforms(platforms); p < platform_count; p++) {
    add_fact(greeting, PLATFORM, "");
    for (size_t i = 0; i < COUNT(PLATFORM_QUESTIONS); i++)
      add_answer(greeting, cl.GetPlatformInfo, platforms[p], PLATFORM_QUESTIONS[i]);
    for (uint32_t d = 0, device_count = list_devices(platforms[p], devices); d < device_count; d++) {
      add_fact(greeting, DEVICE, "");
      for (size_t i = 0; i < COUNT(DEVICE_QUESTIONS); i++)
        add_answer(greeting, cl.GetDeviceInfo, devices[d], DEVICE_QUESTIONS[i]);
    }
  }
}

void load_driver(char** libraries, Frame* greeting) {
  // Some variables steer the compiler, and so are part of the key under which the host keeps a binary.
  for (char** variable = environ; *variable; variable++) add_fact(greeting, VARIABLE, *variable);
  for (; *libraries; libraries++) {
    const char* reason = load_library(*libraries);
    if (!reason) {
      describe_devices(greeting);
      return;
    }
    cl = (Functions){0};
    add_fact(greeting, TRIED, *libraries), add_fact(greeting, REASON, reason);
  }
}
