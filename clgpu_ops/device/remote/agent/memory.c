// The requests on buffers and images.

#include <stdlib.h>
#include <unistd.h>

#include "worker.h"

enum { CL_MEM_OBJECT_IMAGE2D_ARRAY = 0x10F3 };
#define MOST_BYTES (1ll << 40)

static const size_t ORIGIN[3];

static bool is_size(int64_t number) { return number >= 0 && number <= MOST_BYTES; }

static bool create_buffer(size_t size, Object* buffer, Frame* reply) {
  int status;
  *buffer = cl.CreateBuffer(opened.context, CL_MEM_READ_WRITE, size, NULL, &status);
  return succeeded(reply, "clCreateBuffer", status);
}

static bool create_image(Memory* memory, ImageFormat format, ImageDescription description, Frame* reply) {
  const size_t depth = description.depth + description.layers;
  const bool has_buffer = description.type == CL_MEM_OBJECT_IMAGE1D_BUFFER;
  const uint64_t flags = description.type == CL_MEM_OBJECT_IMAGE3D ? opened.flags_3d : CL_MEM_READ_WRITE;
  int status;
  if (has_buffer && !create_buffer(memory->size, &memory->whole, reply)) return false;
  description.buffer = memory->whole;
  memory->argument = cl.CreateImage(opened.context, flags, &format, &description, NULL, &status);
  if (!succeeded(reply, "clCreateImage", status)) return false;
  if (!has_buffer) memory->whole = memory->argument, memory->is_image = true;
  memory->region[0] = description.width;
  memory->region[1] = description.height ? description.height : 1;
  memory->region[2] = depth ? depth : 1;
  // Transfers trust this size.
  size_t size = 0;
  if (!TRY(GetImageInfo, memory->argument, CL_IMAGE_ELEMENT_SIZE, sizeof size, &size, NULL)) return false;
  for (int axis = 0; axis < 3; axis++) size *= memory->region[axis];
  return size == memory->size || refuse(reply, "the image has another size");
}

bool allocate_memory(const Frame* request, Frame* reply) {
  const int64_t* numbers = request->numbers;
  for (int i = 1; i < 9; i++)
    if (!is_size(numbers[i])) return refuse(reply, "a size is out of range");
  Memory* memory = &new_handle(numbers[0], MEMORY)->memory;
  memory->size = (size_t)numbers[1];
  ImageDescription image = {.type = (uint32_t)numbers[7], .width = (size_t)numbers[3], .height = (size_t)numbers[4]};
  *(image.type == CL_MEM_OBJECT_IMAGE2D_ARRAY ? &image.layers : &image.depth) = (size_t)numbers[8];
  if (image.width) return create_image(memory, (ImageFormat){(uint32_t)numbers[6], (uint32_t)numbers[5]}, image, reply);

  memory->guard = (size_t)numbers[2];
  if (!create_buffer(memory->size + 2 * memory->guard, &memory->whole, reply)) return false;
  const size_t inside[] = {memory->guard, memory->size};
  int status = 0;
  memory->argument = memory->guard ? cl.CreateSubBuffer(memory->whole, 0, CL_BUFFER_CREATE_TYPE_REGION, inside, &status)
                                   : memory->whole;
  return succeeded(reply, "clCreateSubBuffer", status);
}

// The memory with that number, if it has those bytes. An image is moved whole, and a buffer's guards count.
static const Memory* find_range(int64_t number, int64_t size, int64_t offset, Frame* reply) {
  const Handle* handle = find_handle(number, MEMORY, reply);
  if (!handle) return NULL;
  const Memory* memory = &handle->memory;
  const int64_t guard = (int64_t)memory->guard, whole = (int64_t)memory->size;
  if (memory->is_image ? size == whole && !offset : is_size(size) && offset >= -guard && offset <= whole + guard - size)
    return memory;
  refuse(reply, "the bytes are outside the memory");
  return NULL;
}

static bool upload(const Memory* memory, int64_t offset, size_t size, const void* data, Frame* reply) {
  if (memory->is_image)
    return TRY(EnqueueWriteImage, opened.queue, memory->whole, true, ORIGIN, memory->region, 0, 0, data, 0, NULL, NULL);
  const size_t start = memory->guard + (size_t)offset;
  return TRY(EnqueueWriteBuffer, opened.queue, memory->whole, true, start, size, data, 0, NULL, NULL);
}

// With a third number, the bytes also go to that place in the stash, and the reply says whether they fitted.
bool write_memory(const Frame* request, Frame* reply) {
  const Blob data = request->blobs[0];
  const Memory* memory = find_range(request->numbers[0], (int64_t)data.size, request->numbers[1], reply);
  if (!memory || !upload(memory, request->numbers[1], data.size, data.bytes, reply)) return false;
  if (request->number_count > 2) {
    const int64_t place = request->numbers[2];
    add_number(reply, is_size(place) && pwrite(opened.stash, data.bytes, data.size, place) == (ssize_t)data.size);
  }
  return true;
}

bool write_stashed(const Frame* request, Frame* reply) {
  const int64_t *numbers = request->numbers, offset = numbers[2], place = numbers[3], crc = numbers[4];
  const Memory* memory = find_range(numbers[0], numbers[1], offset, reply);
  if (!memory) return false;
  const size_t size = (size_t)numbers[1];
  void* data = must_allocate(size, 1);
  const bool is_whole = pread(opened.stash, data, size, place) == (ssize_t)size && continue_crc(0, data, size) == crc;
  const bool ok = is_whole ? upload(memory, offset, size, data, reply) : refuse(reply, "the stash lacks those bytes");
  free(data);
  return ok;
}

bool read_memory(const Frame* request, Frame* reply) {
  const Memory* memory = find_range(request->numbers[0], request->numbers[1], request->numbers[2], reply);
  if (!memory) return false;
  const size_t size = (size_t)request->numbers[1], start = memory->guard + (size_t)request->numbers[2];
  void* data = add_blob(reply, size);
  if (memory->is_image)
    return TRY(EnqueueReadImage, opened.queue, memory->whole, true, ORIGIN, memory->region, 0, 0, data, 0, NULL, NULL);
  return TRY(EnqueueReadBuffer, opened.queue, memory->whole, true, start, size, data, 0, NULL, NULL);
}

static uint32_t crc_of(Blob blob) { return continue_crc(0, blob.bytes, blob.size); }

bool read_if_changed(const Frame* request, Frame* reply) {
  if (!read_memory(request, reply)) return false;
  if (crc_of(reply->blobs[0]) == request->numbers[3]) free_frame(reply);
  return true;
}

bool checksum_memory(const Frame* request, Frame* reply) {
  if (!read_memory(request, reply)) return false;
  const uint32_t crc = crc_of(reply->blobs[0]);
  free_frame(reply);
  add_number(reply, crc);
  return true;
}
