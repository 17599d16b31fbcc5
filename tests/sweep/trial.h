// One run of a step under one fault. It acts as a careful runtime would, and fails the test on a
// wrong result, a hang, or an error that the fault does not account for.
#ifndef TESTS_SWEEP_TRIAL_H_
#define TESTS_SWEEP_TRIAL_H_

#include <atomic>
#include <deque>

#include "tests/support/fixture.h"
#include "tests/sweep/fault.h"

// For every call of a step that the fault may make fail. A refusal ends the step.
#define TRY(trial, call) (trial).Try((call), #call)

namespace tl::test {

class Trial {
 public:
  using OwnedList = Handle<tl_list, tl_list_release>;
  struct Refused {};

  Trial(Mode mode, Fault fault) : mode_(mode), fault_(fault) {}

  // ---- For the sweep ----

  void Open();
  void MakeQueues();  // Those of the three below that a refused Open() has left out.
  void Perform(void (*step)(Trial &));  // Runs the step, and settles.
  void Close();

  bool Recovered() const { return recovered_; }
  uint64_t errors() const { return errors_; }

  // ---- For steps. Unless it says otherwise, a call ends the step if it is refused. ----

  void Try(tl_status status, const char *call);
  bool Note(tl_status status, const char *call);  // Checks an error, and goes on. True with TL_OK.

  // These belong to the trial.
  tl_queue *NewQueue(uint32_t flags = 0);
  tl_semaphore *NewSemaphore();
  Bytes &Keep(Bytes bytes);  // Host memory that work may borrow.

  OwnedList NewList();
  Buffer Alloc(tl_queue *queue, uint64_t size);
  Buffer Alloc(tl_list *list, uint64_t size);
  void Fill(tl_list *list, tl_buffer *target, float value);
  void Submit(tl_queue *queue, tl_list *list, const Points &waits = {}, const Points &signals = {});

  // Downloads the buffer. If that download signals, its bytes must be the expected ones.
  void Expect(tl_queue *queue, const Points &waits, tl_buffer *buffer, Bytes expected);

  // The callback must have come exactly once when the device has closed.
  void Notify(tl_point point);

  // Ends all work, checks the results and takes the queues' errors. Once that has happened after
  // the fault, only a lost device may give another error.
  void Settle();

  Device device;
  tl_queue *q1 = nullptr, *q2 = nullptr;
  tl_queue *unordered = nullptr;

 private:
  struct Result {
    Semaphore ready;
    Bytes actual, expected;
    bool submitted = false;
  };

  struct Callback {
    std::atomic<int> calls{0};
    tl_status status = TL_OK;
    int expected_calls = 0;
  };

  bool IsExplained(tl_status status) const;

  const Mode mode_;
  const Fault fault_;
  std::deque<Queue> queues_;
  std::deque<Semaphore> semaphores_;
  std::deque<Bytes> kept_;
  std::deque<Result> results_;
  std::deque<Callback> callbacks_;
  uint64_t errors_ = 0;
  bool opened_ = false, aborted_ = false, recovered_ = false;
};

}  // namespace tl::test

#endif  // TESTS_SWEEP_TRIAL_H_
