// The agent's first process. It keeps the link to the host, and has a worker process do all that needs the driver.
// So it outlives a kernel that crashes or hangs, can say how the worker ended, and starts the next on the same link.
//
//   usage: agent GREETING PATIENCE_SECONDS FOLDER LIBRARY...
//
// After the greeting, standard input and output carry packets, which docs/internals.md defines.

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bytes.h"
#include "worker.h"

enum { DATA = 1, PRINTED, START, STOP, ENDED, ALIVE };  // The kinds of packet.
enum { MOST_PAYLOAD = 1 << 16, HEARTBEAT_MS = 1000 };
enum { USAGE = 2, BAD_PACKET = 3, NO_RESOURCES = 4 };  // Exit statuses.
enum { PEER_HUNG_UP = 0x2000 };                        // Linux's POLLRDHUP, for a link that is a socket.

typedef struct {
  uint32_t kind, length;
  uint32_t crc;  // Of the kind, length and payload of every packet so far in this direction.
} Header;

static struct {
  volatile pid_t pid;  // 0 when there is no worker.
  int frames;          // A socket for its requests and replies.
  int printed;         // Its standard output and error.
  int idle;            // It writes a byte here when it has answered every request.
} worker = {0, -1, -1, -1};

// The packet that is coming from the host.
static struct {
  struct {
    Header header;
    char payload[MOST_PAYLOAD];
  } packet;
  size_t received;   // Its bytes so far.
  size_t unrelayed;  // The end of the last packet's payload, which the worker has yet to take.
  uint32_t crc;
} in;

// Packets for the host. They are held until the worker is idle, since each small write may cost a round trip.
static struct {
  char bytes[3 * (sizeof(Header) + MOST_PAYLOAD)];
  size_t used;
  uint32_t crc;
  int64_t sent_ms;
} out;

static unsigned patience;  // After so many seconds with no packet from the host, the link is taken to be cut.

static _Noreturn void leave(int status) {
  if (worker.pid) kill(-worker.pid, SIGKILL);
  _exit(status);
}

static void leave_on_signal(int number) { leave(128 + number); }

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static uint32_t packet_crc(uint32_t crc, const Header* header, const void* payload) {
  return continue_crc(continue_crc(crc, header, offsetof(Header, crc)), payload, header->length);
}

// ---- From the worker to the host

static void flush(void) {
  if (!write_all(STDOUT_FILENO, out.bytes, out.used)) leave(0);
  out.used = 0, out.sent_ms = now_ms();
}

static void add_packet(uint32_t kind, const void* payload, size_t length) {
  Header header = {kind, (uint32_t)length, 0};
  header.crc = out.crc = packet_crc(out.crc, &header, payload);
  memcpy(out.bytes + out.used, &header, sizeof header);
  memcpy(out.bytes + out.used + sizeof header, payload, length);
  out.used += sizeof header + length;
  if (out.used >= MOST_PAYLOAD) flush();
}

// Makes a packet of what waits in one of the worker's streams. False if nothing does.
static bool relay(int stream, uint32_t kind) {
  static char payload[MOST_PAYLOAD];
  const ssize_t length = read(stream, payload, sizeof payload);
  if (length > 0) add_packet(kind, payload, (size_t)length);
  return length > 0;
}

// What a kernel printed must reach the host before the reply to its launch. A pipe holds one packet's worth.
static bool relay_replies(void) {
  static char payload[MOST_PAYLOAD];
  const ssize_t length = read(worker.frames, payload, sizeof payload);
  relay(worker.printed, PRINTED);
  if (length > 0) add_packet(DATA, payload, (size_t)length);
  return length > 0;
}

// ---- The worker's life

static void start_worker(Setup setup) {
  int frames[2], printed[2], idle[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, frames) || pipe(printed) || pipe(idle)) leave(NO_RESOURCES);
  const pid_t supervisor = getpid(), pid = fork();
  if (pid < 0) leave(NO_RESOURCES);
  setpgid(pid, pid);  // In both processes, so that the group exists whichever runs first.
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervisor) _exit(0);
    signal(SIGALRM, SIG_DFL), signal(SIGHUP, SIG_DFL), signal(SIGTERM, SIG_DFL), signal(SIGINT, SIG_DFL);
    close(frames[0]), close(printed[0]), close(idle[0]);
    // Drivers and kernels print, so the worker gets no hold of the link.
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO), dup2(printed[1], STDOUT_FILENO), dup2(printed[1], STDERR_FILENO);
    fcntl(setup.frames = frames[1], F_SETFD, FD_CLOEXEC), fcntl(setup.idle = idle[1], F_SETFD, FD_CLOEXEC);
    serve(&setup);
  }
  close(frames[1]), close(printed[1]), close(idle[1]);
  worker.pid = pid, worker.frames = frames[0], worker.printed = printed[0], worker.idle = idle[0];
  fcntl(worker.frames, F_SETFL, O_NONBLOCK), fcntl(worker.printed, F_SETFL, O_NONBLOCK);
}

// Ends the worker and the tools that its driver has started. The host learns its exit status, or minus its signal.
static void end_worker(void) {
  if (!worker.pid) return;
  int status = 0;
  kill(-worker.pid, SIGKILL);
  waitpid(worker.pid, &status, 0);
  worker.pid = 0, in.unrelayed = 0;
  while (relay_replies()) continue;
  close(worker.frames), close(worker.printed), close(worker.idle);
  worker.frames = worker.printed = worker.idle = -1;
  const int32_t how = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  add_packet(ENDED, &how, sizeof how);
  flush();
}

static void on_worker_idle(void) {
  char signs[64];
  if (read(worker.idle, signs, sizeof signs) <= 0) {
    end_worker();
    return;
  }
  while (relay_replies()) continue;
  flush();
}

// ---- From the host to the worker

static void relay_requests(void) {
  const char* rest = in.packet.payload + in.packet.header.length - in.unrelayed;
  const ssize_t count = write(worker.frames, rest, in.unrelayed);
  if (count > 0) in.unrelayed -= (size_t)count;
}

// Reads what has come of the next packet, and acts on it once it is whole.
static void receive(const Setup* setup) {
  const Header* header = &in.packet.header;
  const size_t wanted = sizeof *header + (in.received < sizeof *header ? 0 : header->length);
  const ssize_t count = read(STDIN_FILENO, (char*)&in.packet + in.received, wanted - in.received);
  if (count <= 0) leave(0);
  if ((in.received += (size_t)count) < sizeof *header) return;
  if (header->length > MOST_PAYLOAD) leave(BAD_PACKET);
  if (in.received < sizeof *header + header->length) return;
  if (header->crc != (in.crc = packet_crc(in.crc, header, in.packet.payload))) leave(BAD_PACKET);
  in.received = 0;
  alarm(patience);
  switch (header->kind) {
    case DATA: in.unrelayed = worker.pid ? header->length : 0; break;
    case START: end_worker(), start_worker(*setup); break;
    case STOP: end_worker(); break;
    case ALIVE: break;
    default: leave(BAD_PACKET);
  }
}

static _Noreturn void supervise(const Setup* setup) {
  while (true) {
    // While the worker is too busy to take requests, the host's packets wait in the link, and its silence is no sign.
    const bool is_backed_up = in.unrelayed > 0;
    if (is_backed_up) alarm(patience);
    enum { HOST, FRAMES, OUTPUT, IDLE };
    struct pollfd streams[] = {
        [HOST] = {STDIN_FILENO, is_backed_up ? PEER_HUNG_UP : POLLIN, 0},
        [FRAMES] = {worker.frames, is_backed_up ? POLLIN | POLLOUT : POLLIN, 0},
        [OUTPUT] = {worker.printed, POLLIN, 0},
        [IDLE] = {worker.idle, POLLIN, 0},
    };
    if (poll(streams, COUNT(streams), HEARTBEAT_MS / 4) < 0 && errno != EINTR) leave(NO_RESOURCES);
    if (streams[FRAMES].revents & POLLOUT) relay_requests();
    if (streams[FRAMES].revents & POLLIN) relay_replies();
    if (streams[OUTPUT].revents) relay(worker.printed, PRINTED);
    if (streams[IDLE].revents) on_worker_idle();
    if (streams[HOST].revents && is_backed_up) leave(0);
    if (streams[HOST].revents) receive(setup);
    if (now_ms() - out.sent_ms >= HEARTBEAT_MS) add_packet(ALIVE, "", 0), flush();
  }
}

// A file with no name, which ends with the agent. -1 if the folder cannot have one.
static int open_stash(const char* folder) {
  char path[4096];
  snprintf(path, sizeof path, "%s/stash-XXXXXX", folder);
  const int file = mkstemp(path);
  if (file >= 0) unlink(path);
  return file;
}

int main(int argc, char** argv) {
  if (argc < 5) return USAGE;
  signal(SIGPIPE, SIG_IGN), signal(SIGXFSZ, SIG_IGN), signal(SIGCHLD, SIG_DFL);
  signal(SIGALRM, leave_on_signal), signal(SIGHUP, leave_on_signal);
  signal(SIGTERM, leave_on_signal), signal(SIGINT, leave_on_signal);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  // Without this PoCL compiles a kernel again for each work-group size.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", false);
  alarm(patience = (unsigned)atoi(argv[2]));

  const Setup setup = {.stash = open_stash(argv[3]), .libraries = argv + 4};
  // The greeting is a line of its own, and leaves with the worker's first words.
  out.used = (size_t)snprintf(out.bytes, sizeof out.bytes, "\n%.200s\n", argv[1]);
  out.sent_ms = now_ms();
  start_worker(setup);
  supervise(&setup);
}

#ifdef FOR_ANDROID
// What the NDK's start-up file would do: hand the stack to bionic, which calls main. The agent has no constructors.
_Noreturn void __libc_init(void* stack, void (*unused)(void), int (*entry)(int, char**), const void* constructors);

__attribute__((used)) static void start_bionic(void* stack) {
  static const void* const none[8];
  __libc_init(stack, NULL, main, none);
}

#ifdef __aarch64__
__asm__(".text\n.globl _start\n_start: mov x29, #0\n mov x30, #0\n mov x0, sp\n b start_bionic");
#else
__asm__(".text\n.globl _start\n_start: xorl %ebp, %ebp\n movq %rsp, %rdi\n andq $-16, %rsp\n call start_bionic");
#endif
#endif
