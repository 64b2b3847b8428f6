// The worker's loop: it greets the host with its version and devices, and then answers one request after another.

#include "worker.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum { VERSION = 2 };  // Of the protocol.

Device opened;

// Adds the type, channel order and channel type of each format that this type of image may have.
static void list_formats(uint32_t type, Frame* reply) {
  const uint64_t flags = type == CL_MEM_OBJECT_IMAGE3D ? opened.flags_3d : CL_MEM_READ_WRITE;
  uint32_t count = 0;
  if (cl.GetSupportedImageFormats(opened.context, flags, type, 0, NULL, &count) || !count) return;
  ImageFormat* formats = must_allocate(count, sizeof *formats);
  if (cl.GetSupportedImageFormats(opened.context, flags, type, count, formats, NULL)) count = 0;
  for (uint32_t i = 0; i < count; i++)
    add_number(reply, type), add_number(reply, formats[i].channel_order), add_number(reply, formats[i].channel_type);
  free(formats);
}

static bool hello(const Frame* request, Frame* reply) {
  const int64_t *numbers = request->numbers, version = numbers[0], most_queued = numbers[4];
  Object platform;
  int status;
  if (version != VERSION) return refuse(reply, "the protocol has another version");
  if (opened.queue || most_queued < 1) return refuse(reply, "the device cannot be opened so");
  if (!find_device(numbers[1], numbers[2], &platform, &opened.device)) return refuse(reply, "there is no such device");
  opened.flags_3d = (uint64_t)numbers[3], opened.most_queued = (size_t)most_queued, opened.compiles_late = numbers[5];
  const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)platform, 0};
  opened.context = cl.CreateContext(properties, 1, &opened.device, NULL, NULL, &status);
  if (!succeeded(reply, "clCreateContext", status)) return false;
  opened.queue = cl.CreateCommandQueue(opened.context, opened.device, CL_QUEUE_PROFILING_ENABLE, &status);
  if (!succeeded(reply, "clCreateCommandQueue", status)) return false;
  for (uint32_t type = CL_MEM_OBJECT_IMAGE2D; type <= CL_MEM_OBJECT_IMAGE1D_BUFFER; type++) list_formats(type, reply);
  return true;
}

static bool free_handles(const Frame* request, Frame* reply) {
  (void)reply;
  for (size_t i = 0; i < request->number_count; i++) free_handle(request->numbers[i]);
  return true;
}

// By the request's code.
static const struct {
  Answer* answer;
  size_t least_numbers, least_blobs;
  bool makes_handle;  // Its first number is then the new handle's.
} REQUESTS[] = {
    [1] = {hello, 6, 0, false},
    [2] = {build_program, 2, 1, true},
    [3] = {read_binary, 1, 0, false},
    [4] = {allocate_memory, 9, 0, true},
    [5] = {write_memory, 2, 1, false},
    [6] = {read_memory, 3, 0, false},
    [7] = {bind_kernel, 3, 1, true},
    [8] = {launch, 1, 0, false},
    [9] = {free_handles, 0, 0, false},
    [10] = {checksum_memory, 3, 0, false},
    [11] = {read_if_changed, 4, 0, false},
    [12] = {write_stashed, 5, 0, false},
};

static void answer(const Frame* request, Frame* reply) {
  const uint32_t code = request->code;
  if (code >= COUNT(REQUESTS) || !REQUESTS[code].answer)
    refuse(reply, "there is no such request");
  else if (request->number_count < REQUESTS[code].least_numbers || request->blob_count < REQUESTS[code].least_blobs)
    refuse(reply, "the request is too short");
  else if (!opened.queue && REQUESTS[code].answer != hello)
    refuse(reply, "no device is open");
  else if (!REQUESTS[code].answer(request, reply) && REQUESTS[code].makes_handle)
    free_handle(request->numbers[0]);
}

void serve(const Setup* setup) {
  Frame reply = {0};
  opened.stash = setup->stash;
  add_number(&reply, VERSION);
  load_driver(setup->libraries, &reply);
  while (true) {
    fflush(NULL);  // A driver may print through C's standard output, which holds text back.
    send_frame(setup->frames, &reply);
    free_frame(&reply);
    if (poll(&(struct pollfd){setup->frames, POLLIN, 0}, 1, 0) <= 0) write_all(setup->idle, ".", 1);
    Frame request = receive_frame(setup->frames);
    answer(&request, &reply);
    free_frame(&request);
  }
}
