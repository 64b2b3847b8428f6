// The request that queues kernels, fills and copies, and gives the device's time for each.

#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "worker.h"

enum { KERNEL, FILL, COPY };  // The kinds of command.
enum { WORDS = 4 };           // The numbers of one command.
enum { POLL_US = 100 };

static const size_t ORIGIN[3];

static bool queue_kernel(const Bound* bound, Object* event, Frame* reply) {
  const size_t* local = bound->local[0] ? bound->local : NULL;
  const size_t* offset = bound->offset[0] || bound->offset[1] || bound->offset[2] ? bound->offset : NULL;
  return TRY(EnqueueNDRangeKernel, opened.queue, bound->kernel, bound->rank, offset, bound->global, local, 0, NULL,
             event);
}

static bool queue_fill(const Memory* target, size_t size, int64_t bits, Object* event, Frame* reply) {
  const Object queue = opened.queue;
  if (size < 1 || size > sizeof bits) return refuse(reply, "an element's size is out of range");
  if (!target->is_image)
    return TRY(EnqueueFillBuffer, queue, target->whole, &bits, size, target->guard, target->size, 0, NULL, event);
  // Filling an image converts the value, and loses a NaN's payload. So an image's bits come from a buffer.
  int status;
  const Object buffer = cl.CreateBuffer(opened.context, CL_MEM_READ_WRITE, target->size, NULL, &status);
  if (!succeeded(reply, "clCreateBuffer", status)) return false;
  const bool ok =
      TRY(EnqueueFillBuffer, queue, buffer, &bits, size, 0, target->size, 0, NULL, NULL) &&
      TRY(EnqueueCopyBufferToImage, queue, buffer, target->whole, 0, ORIGIN, target->region, 0, NULL, event);
  cl.ReleaseMemObject(buffer);
  return ok;
}

static bool queue_copy(const Memory* to, const Memory* from, Object* event, Frame* reply) {
  const Object queue = opened.queue;
  if (to->is_image != from->is_image || to->size != from->size) return refuse(reply, "a copy's two sides differ");
  if (to->is_image)
    return TRY(EnqueueCopyImage, queue, from->whole, to->whole, ORIGIN, ORIGIN, to->region, 0, NULL, event);
  return TRY(EnqueueCopyBuffer, queue, from->whole, to->whole, from->guard, to->guard, to->size, 0, NULL, event);
}

static bool queue_command(const int64_t* words, Object* event, Frame* reply) {
  const int64_t kind = words[0];
  if (kind != KERNEL && kind != FILL && kind != COPY) return refuse(reply, "there is no such command");
  const Handle* target = find_handle(words[1], kind == KERNEL ? BOUND : MEMORY, reply);
  if (!target) return false;
  if (kind == KERNEL) return queue_kernel(&target->bound, event, reply);
  if (kind == FILL) return queue_fill(&target->memory, (size_t)words[2], words[3], event, reply);
  const Handle* source = find_handle(words[2], MEMORY, reply);
  return source && queue_copy(&target->memory, &source->memory, event, reply);
}

// After that long SIGALRM ends the worker, which is how the host learns of a time-out. 0 lifts the limit.
static void set_time_limit(int64_t us) {
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {us / 1000000, us % 1000000}}, NULL);
}

static int status_of(Object event) {
  int state = 0;
  const int status = cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
  return status ? status : state;
}

// Waits for a command, and adds its nanoseconds to the reply, unless that is an error already.
static void finish_command(Object event, int64_t limit_us, Frame* reply) {
  while (limit_us && opened.compiles_late && status_of(event) > CL_RUNNING) usleep(POLL_US);
  set_time_limit(limit_us);
  int status = cl.WaitForEvents(1, &event);
  set_time_limit(0);
  // Some drivers tell of a fault only in the event.
  if (!status) status = status_of(event);
  if (status < 0 && reply->code == OK) fail(reply, limit_us ? CRASHED : DRIVER_FAILED, "clWaitForEvents", status);
  uint64_t start = 0, end = 0;
  if (reply->code == OK && TRY(GetEventProfilingInfo, event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) &&
      TRY(GetEventProfilingInfo, event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL))
    add_number(reply, end > start ? (int64_t)(end - start) : 0);
  cl.ReleaseEvent(event);
}

bool launch(const Frame* request, Frame* reply) {
  const int64_t limit_us = request->numbers[0], *words = request->numbers + 1;
  const size_t count = request->number_count / WORDS;
  if (limit_us < 0 || request->number_count % WORDS != 1) return refuse(reply, "the commands are damaged");
  Object* events = must_allocate(count, sizeof *events);
  size_t queued = 0, finished = 0;
  do {
    // The queue is topped up when half of it is done, so that it stays bounded and the device never idles.
    while (reply->code == OK && queued < count && queued - finished < opened.most_queued)
      queued += queue_command(words + WORDS * queued, &events[queued], reply);
    cl.Flush(opened.queue);
    const size_t left = reply->code == OK && queued < count ? opened.most_queued / 2 : 0;
    while (queued - finished > left) finish_command(events[finished++], limit_us, reply);
  } while (finished < queued || (reply->code == OK && queued < count));
  free(events);
  cl.Finish(opened.queue);  // Some drivers print only now.
  return reply->code == OK;
}
