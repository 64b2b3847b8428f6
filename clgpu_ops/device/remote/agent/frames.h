// The worker's requests and replies: the frames of device/protocol.py.
#pragma once

#include "bytes.h"

// A reply's code.
typedef enum { OK, TIMED_OUT, CRASHED, BAD_INPUT, BUILD_FAILED, DRIVER_FAILED, NO_MEMORY, MALFORMED } Code;

typedef struct {
  char* bytes;  // A zero follows them, so that a blob of text is a C string.
  size_t size;
} Blob;

typedef struct {
  uint32_t code;
  size_t number_count, blob_count;
  int64_t* numbers;
  Blob* blobs;
} Frame;

// Like calloc, but it ends the worker with NO_MEMORY as its status if there is none.
void* must_allocate(size_t count, size_t size);

// Each ends the worker if the stream does, or if a request is past the limits and so cannot be skipped.
Frame receive_frame(int stream);
void send_frame(int stream, const Frame* frame);
void free_frame(Frame* frame);

void add_number(Frame* frame, int64_t number);
char* add_blob(Frame* frame, size_t size);  // Gives its bytes, to be filled.
void add_text(Frame* frame, const char* text);

// These turn a reply into an error, and return false.
bool refuse(Frame* reply, const char* why);                        // The request is malformed.
bool fail(Frame* reply, Code code, const char* call, int status);  // The driver gave this status.

// True if the driver's `status` is success. Otherwise the reply becomes that error.
bool succeeded(Frame* reply, const char* call, int status);
