// The objects that the host has made, in a hash table by the numbers that it chose.

#include <stdlib.h>

#include "worker.h"

static Handle* buckets[1024];

// The link to the handle with that number, or the NULL at the end of its bucket.
static Handle** link_to(int64_t number) {
  Handle** link = &buckets[(uint64_t)number % COUNT(buckets)];
  while (*link && (*link)->number != number) link = &(*link)->next;
  return link;
}

Handle* new_handle(int64_t number, Kind kind) {
  free_handle(number);
  Handle* handle = *link_to(number) = must_allocate(1, sizeof *handle);
  handle->number = number, handle->kind = kind;
  return handle;
}

Handle* find_handle(int64_t number, Kind kind, Frame* reply) {
  Handle* handle = *link_to(number);
  if (handle && handle->kind == kind) return handle;
  refuse(reply, "there is no such handle");
  return NULL;
}

static void release(int (*function)(Object), Object object) {
  if (object) function(object);
}

static void release_bound(const Bound* bound) {
  release(cl.ReleaseKernel, bound->kernel);
  for (size_t i = 0; i < bound->argument_count; i++)
    release(cl.ReleaseMemObject, bound->memories[i]), release(cl.ReleaseSampler, bound->samplers[i]);
  free(bound->memories), free(bound->samplers);
}

void free_handle(int64_t number) {
  Handle **link = link_to(number), *handle = *link;
  if (!handle) return;
  switch (handle->kind) {
    case PROGRAM: release(cl.ReleaseProgram, handle->program); break;
    case BOUND: release_bound(&handle->bound); break;
    case MEMORY:
      if (handle->memory.argument != handle->memory.whole) release(cl.ReleaseMemObject, handle->memory.argument);
      release(cl.ReleaseMemObject, handle->memory.whole);
  }
  *link = handle->next;
  free(handle);
}
