// The requests on programs and kernels. None asks for argument info, which some mobile drivers lack.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker.h"

enum { SOURCE, BINARY, SPIRV, OWN_SOURCE };                                  // The kinds of program.
enum { VALUE_ARGUMENT, MEMORY_ARGUMENT, LOCAL_ARGUMENT, SAMPLER_ARGUMENT };  // Of argument.
enum { CL_INVALID_OPERATION = -59 };

// The request's blobs after the first, with spaces between them.
static char* joined_options(const Frame* request) {
  size_t size = 1, used = 0;
  for (size_t i = 1; i < request->blob_count; i++) size += request->blobs[i].size + 1;
  char* options = must_allocate(size, 1);
  for (size_t i = 1; i < request->blob_count; i++) {
    if (used) options[used++] = ' ';
    memcpy(options + used, request->blobs[i].bytes, request->blobs[i].size);
    used += request->blobs[i].size;
  }
  return options;
}

static bool create_program(int64_t kind, Blob code, Object* program, Frame* reply) {
  const char* text = code.bytes;
  int status = CL_INVALID_OPERATION;
  if (kind == SOURCE || kind == OWN_SOURCE)
    *program = cl.CreateProgramWithSource(opened.context, 1, &text, &code.size, &status);
  else if (kind == BINARY)
    *program = cl.CreateProgramWithBinary(opened.context, 1, &opened.device, &code.size, &text, NULL, &status);
  else if (kind == SPIRV && cl.CreateProgramWithIL)
    *program = cl.CreateProgramWithIL(opened.context, text, code.size, &status);
  return !status || fail(reply, BUILD_FAILED, "clCreateProgram", status);
}

static bool fail_with_log(Object program, int status, Frame* reply) {
  size_t size = 0;
  fail(reply, BUILD_FAILED, "clBuildProgram", status);
  if (!cl.GetProgramBuildInfo(program, opened.device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size))
    cl.GetProgramBuildInfo(program, opened.device, CL_PROGRAM_BUILD_LOG, size, add_blob(reply, size), NULL);
  return false;
}

// Adds its name, and six numbers: its local memory, arguments, largest work-group, and required work-group.
static bool describe_kernel(Object kernel, Frame* reply) {
  uint64_t local_bytes = 0;
  uint32_t arguments = 0;
  size_t length = 0, largest = 0, required[3] = {0};
#define ASK_SIZE(question, answer) \
  TRY(GetKernelWorkGroupInfo, kernel, opened.device, CL_KERNEL_##question, sizeof answer, &answer, NULL)
  if (!(ASK_SIZE(LOCAL_MEM_SIZE, local_bytes) && ASK_SIZE(WORK_GROUP_SIZE, largest) &&
        ASK_SIZE(COMPILE_WORK_GROUP_SIZE, required) &&
        TRY(GetKernelInfo, kernel, CL_KERNEL_NUM_ARGS, sizeof arguments, &arguments, NULL) &&
        TRY(GetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME, 0, NULL, &length) &&
        TRY(GetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME, length, add_blob(reply, length), NULL)))
    return false;
  const uint64_t facts[] = {local_bytes, arguments, largest, required[0], required[1], required[2]};
  for (size_t i = 0; i < COUNT(facts); i++) add_number(reply, (int64_t)facts[i]);
  return true;
}

static bool describe_program(Object program, Frame* reply) {
  size_t variable_bytes = 0;  // Drivers before OpenCL 2.0 have no such variables, and do not know the question.
  const uint32_t question = CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE;
  cl.GetProgramBuildInfo(program, opened.device, question, sizeof variable_bytes, &variable_bytes, NULL);
  add_number(reply, (int64_t)variable_bytes);

  uint32_t count = 0;
  if (cl.CreateKernelsInProgram(program, 0, NULL, &count) || !count) return true;  // It compiles, and has no kernel.
  Object* kernels = must_allocate(count, sizeof *kernels);
  bool ok = true;
  if (cl.CreateKernelsInProgram(program, count, kernels, NULL)) count = 0;
  for (uint32_t i = 0; i < count; i++) {
    ok = ok && describe_kernel(kernels[i], reply);
    cl.ReleaseKernel(kernels[i]);
  }
  free(kernels);
  return ok;
}

bool build_program(const Frame* request, Frame* reply) {
  Object* program = &new_handle(request->numbers[0], PROGRAM)->program;
  if (!create_program(request->numbers[1], request->blobs[0], program, reply)) return false;
  char* options = joined_options(request);
  const int status = cl.BuildProgram(*program, 1, &opened.device, options, NULL, NULL);
  free(options);
  return status ? fail_with_log(*program, status, reply) : describe_program(*program, reply);
}

bool read_binary(const Frame* request, Frame* reply) {
  const Handle* handle = find_handle(request->numbers[0], PROGRAM, reply);
  size_t size = 0;
  if (!handle || !TRY(GetProgramInfo, handle->program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL)) return false;
  char* binary = add_blob(reply, size);
  return TRY(GetProgramInfo, handle->program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
}

static bool set_argument(Bound* bound, uint32_t index, int64_t kind, Blob data, const char* entry, Frame* reply) {
  int64_t words[3] = {0};
  const void* value = data.bytes;
  size_t size = data.size;
  int status = 0;
  if (kind != VALUE_ARGUMENT) {
    if (data.size != (kind == SAMPLER_ARGUMENT ? 3 : 1) * sizeof *words) return refuse(reply, "an argument is damaged");
    memcpy(words, data.bytes, data.size);
  }
  if (kind == MEMORY_ARGUMENT) {
    const Handle* handle = find_handle(words[0], MEMORY, reply);
    if (!handle) return false;
    cl.RetainMemObject(bound->memories[index] = handle->memory.argument);
    value = &bound->memories[index], size = sizeof(Object);
  } else if (kind == SAMPLER_ARGUMENT) {
    bound->samplers[index] =
        cl.CreateSampler(opened.context, !!words[0], (uint32_t)words[1], (uint32_t)words[2], &status);
    if (!succeeded(reply, "clCreateSampler", status)) return false;
    value = &bound->samplers[index], size = sizeof(Object);
  } else if (kind == LOCAL_ARGUMENT) {
    value = NULL, size = (size_t)words[0];
  } else if (kind != VALUE_ARGUMENT) {
    return refuse(reply, "there is no such kind of argument");
  }
  if (!(status = cl.SetKernelArg(bound->kernel, index, size, value))) return true;
  char message[256];
  snprintf(message, sizeof message, "the driver refuses argument %u of %.160s: clSetKernelArg", index, entry);
  return fail(reply, BAD_INPUT, message, status);
}

bool bind_kernel(const Frame* request, Frame* reply) {
  const size_t rank = (size_t)request->numbers[2], count = request->blob_count - 1;
  if (rank < 1 || rank > 3 || request->number_count != 3 + 3 * rank + count)
    return refuse(reply, "the sizes are damaged");
  Bound* bound = &new_handle(request->numbers[0], BOUND)->bound;
  const Handle* program = find_handle(request->numbers[1], PROGRAM, reply);
  if (!program) return false;
  const int64_t *sizes = request->numbers + 3, *kinds = sizes + 3 * rank;
  bound->rank = (uint32_t)rank;
  memcpy(bound->global, sizes, rank * sizeof *sizes);
  memcpy(bound->local, sizes + rank, rank * sizeof *sizes);
  memcpy(bound->offset, sizes + 2 * rank, rank * sizeof *sizes);
  bound->memories = must_allocate(count, sizeof(Object)), bound->samplers = must_allocate(count, sizeof(Object));
  bound->argument_count = count;

  const char* entry = request->blobs[0].bytes;
  int status;
  bound->kernel = cl.CreateKernel(program->program, entry, &status);
  bool ok = succeeded(reply, "clCreateKernel", status);
  for (uint32_t i = 0; ok && i < count; i++) ok = set_argument(bound, i, kinds[i], request->blobs[i + 1], entry, reply);
  return ok;
}
