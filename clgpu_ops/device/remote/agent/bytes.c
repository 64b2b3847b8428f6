#include "bytes.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

bool read_all(int stream, void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = read(stream, (char*)data + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += (size_t)count;
  }
  return true;
}

bool write_all(int stream, const void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = write(stream, (const char*)data + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += (size_t)count;
  }
  return true;
}

// The CRC takes this many bytes at a step. Row k of the table is for a byte that has k more after it.
enum { STEP = 16 };
static uint32_t table[STEP][256];

static void fill_table(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int row = 0; row < STEP; row++) {
      for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
      table[row][byte] = crc;
    }
  }
}

uint32_t continue_crc(uint32_t crc, const void* data, size_t size) {
  if (!table[0][1]) fill_table();
  const uint8_t* bytes = data;
  crc = ~crc;
  for (; size >= STEP; size -= STEP, bytes += STEP) {
    // Only the first four bytes depend on the last step, so the others go first.
    uint32_t sum = 0;
    for (int i = 4; i < STEP; i++) sum ^= table[STEP - 1 - i][bytes[i]];
    for (int i = 0; i < 4; i++) sum ^= table[STEP - 1 - i][bytes[i] ^ (crc >> 8 * i & 255)];
    crc = sum;
  }
  for (; size; size--) crc = crc >> 8 ^ table[0][(crc ^ *bytes++) & 255];
  return ~crc;
}
