// The worker: the process that holds the driver, and answers the engine's requests.
#pragma once

#include "opencl.h"

typedef struct {
  int frames;        // The stream of requests and replies.
  int idle;          // Gets a byte whenever every request has its reply.
  int stash;         // A file that outlives the worker, for data that the host should not have to send twice.
  char** libraries;  // Those that may be the vendor's, up to a NULL.
} Setup;

_Noreturn void serve(const Setup* setup);

// The device that the hello has opened.
typedef struct {
  Object device, context, queue;
  uint64_t flags_3d;   // The access to a 3-D image, which not every device can write.
  size_t most_queued;  // Commands at a time.
  bool compiles_late;  // At a kernel's first launch, which must not count against its time limit.
  int stash;
} Device;

extern Device opened;

// ---- What the host's handles stand for

typedef struct {
  Object whole;     // With the guards. For an image1d_buffer_t it is the buffer behind the image.
  Object argument;  // What a kernel gets.
  bool is_image;    // Whether `whole` is one.
  size_t size, guard, region[3];
} Memory;

// A kernel with its arguments and sizes set.
typedef struct {
  Object kernel;
  uint32_t rank;
  size_t global[3], local[3], offset[3];
  size_t argument_count;
  Object *memories, *samplers;  // For each argument, or NULL. OpenCL leaves it to us to keep them alive.
} Bound;

typedef enum { PROGRAM, MEMORY, BOUND } Kind;

typedef struct Handle {
  int64_t number;
  Kind kind;
  union {
    Object program;
    Memory memory;
    Bound bound;
  };
  struct Handle* next;  // In its bucket.
} Handle;

// An empty handle, in place of any with that number. If its request then fails, the worker frees it.
Handle* new_handle(int64_t number, Kind kind);
// NULL if there is none of that kind. The reply then says so.
Handle* find_handle(int64_t number, Kind kind, Frame* reply);
void free_handle(int64_t number);

// ---- The requests. Each fills the reply, and is false if that is an error.

typedef bool Answer(const Frame* request, Frame* reply);

Answer build_program, read_binary, bind_kernel;                                                      // programs.c
Answer allocate_memory, write_memory, write_stashed, read_memory, read_if_changed, checksum_memory;  // memory.c
Answer launch;                                                                                       // launch.c
