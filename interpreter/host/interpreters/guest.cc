#include "interpreter/host/interpreters/guest.h"

#include <malloc.h>

#include <cstdio>
#include <list>

#include "interpreter/host/interpreters/gpu_release.h"
#include "interpreter/host/interpreters/process_state.h"
#include "interpreter/host/interpreters/wake_signal.h"
#include "interpreter/host/payload/payload_loading.h"
#include "interpreter/host/values/codec.h"
#include "interpreter/host/values/remote.h"
#include "interpreter/loader/libc_overrides/process_state.h"
#include "interpreter/loader/libc_overrides/sanitizers.h"
#include "interpreter/loader/linking/namespace.h"

namespace torch_deploy::internal {
namespace {

// A Message as the guest takes it. The guest becomes an owner of each tensor.
class OutgoingMessage {
 public:
  OutgoingMessage(const Message& message, Loans& loans) {
    for (const Tensor& tensor : message.tensors) tensors_.push_back(loans.LendToGuest(tensor));
    for (const auto& object : message.objects) objects_.push_back(object->number);
    view_ = {{message.bytes.data(), message.bytes.size()},
             tensors_.data(),
             tensors_.size(),
             objects_.data(),
             objects_.size()};
  }
  OutgoingMessage(const OutgoingMessage&) = delete;

  const TdMessage& view() const { return view_; }

 private:
  std::vector<TdTensor> tensors_;
  std::vector<uint64_t> objects_;
  TdMessage view_;
};

struct Replies {
  Guest& guest;
  std::vector<Reply> all;
};

template <class... Arguments>
void CallGuest(void (*function)(Arguments...), Arguments... arguments) {
  const loader::Unsanitized scope;
  function(arguments...);
}

Outcome DecodeFailure(const Message& message) {
  const Value fields = Decode(message);
  return {{fields[3].is_none() ? "" : fields[3].as_bytes(), {}, {}},
          Error(fields[0].as_string(), fields[1].as_string(), fields[2].as_string())};
}

}  // namespace

// A use of the guest's table. If it is by another thread, Python is not finalized while it lasts.
class Guest::Visit {
 public:
  explicit Visit(Guest& guest, bool is_own_thread = false) : table_(guest.table_) {
    if (is_own_thread) return;
    const std::lock_guard lock(guest.mutex_);
    table_ = guest.table_;
    visited_ = &guest;
    ++guest.visits_;
  }
  Visit(const Visit&) = delete;
  ~Visit() {
    if (!visited_) return;
    const std::lock_guard lock(visited_->mutex_);
    if (--visited_->visits_ == 0) visited_->visit_ended_.notify_all();
  }

  // Null if the guest does not run.
  const TdGuest* table() const { return table_; }

 private:
  const TdGuest* table_;
  Guest* visited_ = nullptr;
};

Guest::Guest(Post post, std::function<void()> on_release)
    : post_(std::move(post)), host_{this, OnReply, OnRelease, OnAsk, OnWake} {
  loans_.on_returned = std::move(on_release);
  loans_.on_unused = [this] {
    if (is_running()) post_([this] { ReleaseUnused(table_); });
  };
}

void Guest::ReleaseUnused(const TdGuest* table) {
  if (!table) return;
  for (void* owner : loans_.TakeUnused()) CallGuest(table->release, owner);
}

void Guest::Start(const Layout& layout, void (*after_load)()) {
  const loader::Unsanitized scope;
  libraries_ = &NewNamespace(layout, after_load);
  const TdGuest* table = LoadPayload(layout, *libraries_);
  if (!table || table->abi_version != TD_ABI_VERSION) {
    throw Error(Error::Kind::kSetup, "The embedded interpreter has interface version " +
                                         (table ? std::to_string(table->abi_version) : "none") +
                                         ", and the runtime needs " +
                                         std::to_string(TD_ABI_VERSION) +
                                         ". Build both with the same release of rules_pytorch.");
  }
  const std::vector<TdFile>& files = layout.payload->files();
  const std::string stdlib = layout.payload->manifest().First("stdlib");
  std::vector<const char*> arguments = {layout.executable.c_str()};
  for (const std::string& flag : layout.flags) arguments.push_back(flag.c_str());
  const TdStart start{&host_,         files.data(),     files.size(),     layout.prefix.c_str(),
                      stdlib.c_str(), arguments.data(), arguments.size(), WakeSignal()};
  thread_ = pthread_self();
  LetWakeSignalIn();
  if (const char* reason = table->start(&start)) {
    CheckNeverLackedDescriptors();
    throw Error(Error::Kind::kSetup, std::string("Python did not start: ") + reason);
  }
  table_ = table;
}

std::vector<Reply> Guest::Dispatch(uint64_t serial, const Request& request,
                                   const std::vector<const Message*>& arguments) {
  const Visit visit(*this, /*is_own_thread=*/serial != 0);
  if (!visit.table()) {
    const Error error(Error::Kind::kClosed, "The interpreter is not running.");
    return std::vector<Reply>(arguments.size(), {{{}, error}, {}});
  }
  if (!pthread_equal(pthread_self(), thread_)) libraries_->holdings().threads.AddThisThread();
  std::list<OutgoingMessage> messages;
  std::vector<TdMessage> views;
  for (const Message* message : arguments) {
    views.push_back(messages.emplace_back(*message, loans_).view());
  }
  Replies replies{*this, {}};
  const TdRequest view{
      serial,
      request.operation,
      request.target,
      {request.path.data(), request.path.size()},
      request.result,
      request.stream.has_value(),
      request.stream.value_or(nullptr),
      request.shares_arguments,
      request.choices,
      request.may_suspend,
      request.settings ? &messages.emplace_back(*request.settings, loans_).view() : nullptr,
      &replies,
      views.data(),
      views.size()};
  CallGuest(visit.table()->dispatch, &view);
  while (replies.all.size() < arguments.size()) {
    replies.all.emplace_back().outcome.error.emplace(
        Error::Kind::kPython, "The interpreter could not answer; see the standard error.");
  }
  return std::move(replies.all);
}

std::optional<std::string> Guest::Finalize() {
  constexpr auto kTimeToLeave = std::chrono::seconds(10);
  std::unique_lock lock(mutex_);
  const TdGuest* table = table_.exchange(nullptr);
  if (!visit_ended_.wait_for(lock, kTimeToLeave, [this] { return visits_ == 0; })) {
    return "a thread is still passing a call between it and the host";
  }
  lock.unlock();
  const loader::Unsanitized scope;
  if (!table || loader::CallUnlessAborted(table->finalize)) return std::nullopt;
  return "Python has aborted its finalization; see the standard error";
}

std::optional<std::string> Guest::End() {
  std::optional<NoCaptures> no_captures;
  if (libraries_ && libraries_->holdings().gpu.is_used()) no_captures.emplace();
  const std::optional<std::string> unfinished = Finalize();
  Attach(nullptr, index_);
  if (loader::ProcessState* state = loader::ProcessState::OfThisThread()) {
    state->Silence();
    if (!libraries_) state->End();
  }
  if (unfinished || !libraries_) return unfinished;
  auto [obstacle, remnants, gpu_remnants] =
      libraries_->End([this] { return loans_.RangesInUse(); });
  no_captures.reset();
  for (auto& memory : gpu_remnants) remnants.push_back(FreedBetweenCaptures(std::move(memory)));
  if (!obstacle) loans_.Settle(std::move(remnants));
  malloc_trim(0);
  return obstacle;
}

void Guest::Interrupt(uint64_t serial) {
  const Visit visit(*this);
  if (!visit.table()) return;
  libraries_->holdings().threads.AddThisThread();
  CallGuest(visit.table()->interrupt, serial);
}

void Guest::OnWake(void* context) { Wake(static_cast<Guest*>(context)->thread_); }

std::string Guest::Stack() {
  const Visit visit(*this);
  if (!visit.table()) return "";
  const loader::Unsanitized scope;
  std::string stack(1 << 15, '\0');
  stack.resize(visit.table()->sample_stack(stack.data(), stack.size()));
  return stack;
}

Message Guest::Receive(const TdMessage& message) {
  Message received{std::string(View(message.bytes)), {}, {}};
  for (size_t index = 0; index < message.tensor_count; ++index) {
    received.tensors.push_back(loans_.BorrowFromGuest(message.tensors[index]));
  }
  return received;
}

void Guest::OnReply(void* context, int kind, const TdMessage* message) {
  auto& [self, replies] = *static_cast<Replies*>(context);
  Reply& reply = replies.emplace_back();
  reply.handles.assign(message->objects, message->objects + message->object_count);
  try {
    reply.outcome.result = self.Receive(*message);
    reply.outcome.has_effect = kind == TD_REPLY_EFFECT;
    reply.outcome.is_none = kind == TD_REPLY_NONE;
    reply.is_pending = kind == TD_REPLY_PENDING;
    if (kind == TD_REPLY_FAILURE) reply.outcome = DecodeFailure(reply.outcome.result);
  } catch (const std::exception& error) {
    reply.outcome.error.emplace(Error::Kind::kPython, error.what());
  }
}

void Guest::OnRelease(void* context, void* owner) {
  static_cast<Guest*>(context)->loans_.Return(owner);
}

void Guest::Attach(std::shared_ptr<GuestServices> services, int index) {
  const std::lock_guard lock(mutex_);
  services_.swap(services);
  index_ = index;
}

const TdMessage* Guest::OnAsk(void* context, const char* service, TdBytes key,
                              const TdMessage* message) try {
  auto& self = *static_cast<Guest*>(context);
  if (service == std::string_view("borrow_pinned")) {
    self.has_borrowed_pinned_ = true;
    return nullptr;
  }
  // A thread must not be ended in the middle of the host's code.
  const bool is_own_thread = pthread_equal(pthread_self(), self.thread_);
  const Visit visit(self, is_own_thread);
  if (!visit.table() && !is_own_thread) return nullptr;
  // A guest whose other threads still release tensors takes them first, then waits for its kernels,
  // and then drops only those. "take_released" answers if there are any.
  static thread_local std::optional<std::vector<Tensor>> taken;
  if (service == std::string_view("take_released")) {
    static constexpr TdMessage kEmpty{};
    taken = self.TakeReleased();
    return taken->empty() ? nullptr : &kEmpty;
  }
  if (service == std::string_view("drop_released")) {
    if (!std::exchange(taken, std::nullopt)) self.TakeReleased();
    self.ReleaseUnused(visit.table());
    return nullptr;
  }
  Message question = self.Receive(*message);
  std::unique_lock lock(self.mutex_);
  const auto [services, index] = std::pair(self.services_, self.index());
  lock.unlock();
  auto answer =
      services ? services->Ask(index, service, std::string(View(key)), question) : std::nullopt;
  if (!answer) return nullptr;
  // Only the bytes stay here: the guest's references must be the tensors' last.
  static thread_local Message kept;
  static thread_local std::optional<OutgoingMessage> outgoing;
  kept = std::move(*answer);
  outgoing.emplace(kept, self.loans_);
  kept.tensors.clear();
  return &outgoing->view();
} catch (const std::exception& error) {
  fprintf(stderr, "torch_deploy: the %s service failed: %s\n", service, error.what());
  return nullptr;
}

}  // namespace torch_deploy::internal
