// The calling thread works too, and never waits for a worker that has not started. So a job is not held up when
// another library's threads occupy the cores, and workers soon go to sleep rather than occupy them in turn.
#include "runtime/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <new>
#include <thread>

namespace cupool {
namespace {

// A thread's share must be worth waking it for: some tens of microseconds.
constexpr double kCyclesForEachThread = 60e3;
// More pieces than threads even out a late start or a busy core.
constexpr Index kPiecesForEachThread = 4;
// Long enough to bridge the Python between two calls.
constexpr std::chrono::microseconds kSpinTime{50};

std::atomic<int> thread_count{1};
std::atomic<int> most_borrowed{INT_MAX};
thread_local int borrowed = 0;

struct Job {
  RangeFunction function;
  const void* context;
  Index items, pieces;
  std::fenv_t environment = {};  // the caller's treatment of subnormals holds for every piece
  std::atomic<Index> next_piece{0};
  std::atomic<bool> is_out_of_memory{false};
  std::atomic<bool> has_overflowed{false};  // whether any thread has raised that floating-point flag

  Index start_of(Index piece) const { return items / pieces * piece + std::min(piece, items % pieces); }

  void work() {
    try {
      for (Index piece; (piece = next_piece++) < pieces;) function(context, start_of(piece), start_of(piece + 1));
    } catch (const std::bad_alloc&) {
      is_out_of_memory = true;
    }
    if (std::fetestexcept(FE_OVERFLOW)) has_overflowed = true;
  }
};

// Yielding would hand the core to any other process for a whole time slice.
void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

template <class Condition>
void spin_until(const Condition& is_met) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!is_met() && std::chrono::steady_clock::now() < deadline) relax();
}

class Pool {
 public:
  // Runs one job at a time. A caller that finds it busy works alone.
  void run(Job& job, int helpers) {
    if (is_busy_.exchange(true)) return job.work();
    hire(helpers);
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      job_ = &job;
      vacancies_ = helpers;
    }
    for (int i = 0; i < helpers; i++) has_vacancy_.notify_one();
    job.work();
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      vacancies_ = 0;
    }
    const auto is_done = [&] { return working_ == 0; };
    spin_until(is_done);
    std::unique_lock<std::mutex> lock(mutex_);
    all_left_.wait(lock, is_done);
    is_busy_ = false;
  }

 private:
  void hire(int helpers) {
    try {
      for (; workers_ < helpers; workers_++) std::thread([this] { serve(); }).detach();
    } catch (const std::exception&) {
      // The system has no more threads to give, and the job needs none.
    }
  }

  void serve() {
    const auto is_wanted = [&] { return vacancies_ > 0; };
    for (;;) {
      spin_until(is_wanted);
      std::unique_lock<std::mutex> lock(mutex_);
      has_vacancy_.wait(lock, is_wanted);
      vacancies_--;
      working_++;
      Job& job = *job_;
      lock.unlock();

      std::fesetenv(&job.environment);
      job.work();

      lock.lock();
      vacancies_ = 0;  // No piece is left for a late worker.
      if (--working_ == 0) all_left_.notify_one();
    }
  }

  std::atomic<bool> is_busy_{false};
  int workers_ = 0;
  std::mutex mutex_;  // guards every write to what follows
  Job* job_ = nullptr;
  std::atomic<int> vacancies_{0}, working_{0};
  std::condition_variable has_vacancy_, all_left_;
};

// Never destroyed: workers may outlive the interpreter. A forked child has none of them, and perhaps a locked mutex,
// so it builds a new pool over the old one.
alignas(Pool) char pool_storage[sizeof(Pool)];
Pool* pool;

// Whether the process came of a fork without an exec. That may have been before this library was loaded, so the kernel
// is asked: Linux has it among the process's flags.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  char status[512] = {};
  if (FILE* file = std::fopen("/proc/self/stat", "re")) {
    status[std::fread(status, 1, sizeof status - 1, file)] = 0;
    std::fclose(file);
  }
  const char* after_name = std::strrchr(status, ')');
  unsigned flags = 0;
  return !after_name || std::sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags) != 1 ||
         flags & kForkedWithoutExec;
}

bool is_forked = was_forked();

void after_fork() {
  pool = new (pool_storage) Pool;
  is_forked = true;
}

[[maybe_unused]] const int kForkHandler =
    (pool = new (pool_storage) Pool, pthread_atfork(nullptr, nullptr, after_fork));

// torch's OpenMP threads spin for milliseconds after each of its ops, on the cores that the pool's would need. So they
// get the job, where GNU's runtime is loaded and has not been through a fork, which it does not survive.
bool run_on_borrowed_threads(Job& job) {
  using Parallel = void (*)(void (*)(void*), void*, unsigned, unsigned);
  if (borrowed == 0 || borrowed > most_borrowed || is_forked) return false;
  static void* const runtime = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  static const auto parallel = runtime ? reinterpret_cast<Parallel>(dlsym(runtime, "GOMP_parallel")) : nullptr;
  if (!parallel) return false;
  const auto serve = [](void* job) {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&static_cast<Job*>(job)->environment);
    static_cast<Job*>(job)->work();
    std::fesetenv(&own);
  };
  parallel(serve, &job, borrowed, 0);  // the whole team: the runtime ends the threads that a smaller one leaves out
  return true;
}

}  // namespace

void set_thread_count(int count, bool limits_borrowing) {
  thread_count = count;
  most_borrowed = limits_borrowing ? count : INT_MAX;
}

void borrow_threads(int count) { borrowed = count; }

void run_in_parallel(Index items, double cycles, RangeFunction function, const void* context) {
  const int allowed = borrowed ? std::min<int>(borrowed, most_borrowed) : int(thread_count);
  const int threads = int(std::min({double(allowed), double(items), cycles / kCyclesForEachThread}));
  if (threads <= 1) return function(context, 0, items);
  Job job = {function, context, items, std::min(items, threads * kPiecesForEachThread)};
  std::fegetenv(&job.environment);
  if (!run_on_borrowed_threads(job)) pool->run(job, threads - 1);
  if (job.has_overflowed && !std::fetestexcept(FE_OVERFLOW)) std::feraiseexcept(FE_OVERFLOW);
  if (job.is_out_of_memory) throw std::bad_alloc();
}

}  // namespace cupool
