#include "frames.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_NUMBERS = 1 << 24, MOST_BLOBS = 1 << 16 };
#define MOST_BLOB_BYTES (1ull << 40)

static void* present(void* memory) {
  if (!memory) _exit(NO_MEMORY);
  return memory;
}

void* must_allocate(size_t count, size_t size) { return present(calloc(count ? count : 1, size)); }

static void take(int stream, void* data, size_t size) {
  if (!read_all(stream, data, size)) _exit(OK);
}

static void put(int stream, const void* data, size_t size) {
  if (!write_all(stream, data, size)) _exit(OK);
}

Frame receive_frame(int stream) {
  uint32_t header[3];
  take(stream, header, sizeof header);
  const uint32_t numbers = header[1], blobs = header[2];
  if (numbers > MOST_NUMBERS || blobs > MOST_BLOBS) _exit(MALFORMED);
  // The blobs' lengths follow the numbers.
  Frame frame = {header[0], numbers, 0, must_allocate(numbers + blobs, sizeof(int64_t)), NULL};
  take(stream, frame.numbers, (numbers + blobs) * sizeof(int64_t));
  for (size_t i = 0; i < blobs; i++) {
    const uint64_t size = (uint64_t)frame.numbers[numbers + i];
    if (size > MOST_BLOB_BYTES) _exit(MALFORMED);
    take(stream, add_blob(&frame, size), size);
  }
  return frame;
}

void send_frame(int stream, const Frame* frame) {
  const uint32_t header[] = {frame->code, (uint32_t)frame->number_count, (uint32_t)frame->blob_count};
  put(stream, header, sizeof header);
  put(stream, frame->numbers, frame->number_count * sizeof(int64_t));
  for (size_t i = 0; i < frame->blob_count; i++) put(stream, &frame->blobs[i].size, sizeof(uint64_t));
  for (size_t i = 0; i < frame->blob_count; i++) put(stream, frame->blobs[i].bytes, frame->blobs[i].size);
}

void free_frame(Frame* frame) {
  for (size_t i = 0; i < frame->blob_count; i++) free(frame->blobs[i].bytes);
  free(frame->blobs), free(frame->numbers);
  *frame = (Frame){0};
}

// An array of `count` items with room for one more. It doubles whenever the count reaches a power of two.
static void* with_room(void* array, size_t count, size_t size) {
  return count & (count - 1) ? array : present(realloc(array, (count ? 2 * count : 1) * size));
}

void add_number(Frame* frame, int64_t number) {
  frame->numbers = with_room(frame->numbers, frame->number_count, sizeof number);
  frame->numbers[frame->number_count++] = number;
}

char* add_blob(Frame* frame, size_t size) {
  frame->blobs = with_room(frame->blobs, frame->blob_count, sizeof(Blob));
  frame->blobs[frame->blob_count] = (Blob){must_allocate(size + 1, 1), size};
  return frame->blobs[frame->blob_count++].bytes;
}

void add_text(Frame* frame, const char* text) { memcpy(add_blob(frame, strlen(text)), text, strlen(text)); }

bool fail(Frame* reply, Code code, const char* call, int status) {
  free_frame(reply);
  reply->code = code;
  add_number(reply, status), add_text(reply, call);
  return false;
}

bool refuse(Frame* reply, const char* why) { return fail(reply, MALFORMED, why, 0); }

bool succeeded(Frame* reply, const char* call, int status) {
  return !status || fail(reply, DRIVER_FAILED, call, status);
}
