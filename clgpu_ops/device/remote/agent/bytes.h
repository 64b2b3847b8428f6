// Whole reads and writes, and their checksum.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// Each is false if the stream ends or fails first.
bool read_all(int stream, void* data, size_t size);
bool write_all(int stream, const void* data, size_t size);

// Continues zlib's CRC-32, which starts from 0.
uint32_t continue_crc(uint32_t crc, const void* data, size_t size);
