#include "interpreter/host/pools/clients.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <set>
#include <sstream>

#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/values/codec.h"
#include "interpreter/host/values/require.h"

namespace torch_deploy::internal {
namespace {

// By this bit of its number, the guest's calls/objects.py knows a client.
constexpr uint64_t kClientBit = uint64_t{1} << 61;
// A reload can make a stage its own client, so the search for stages needs an end.
constexpr int kMostStages = 8;

Places Spare(Places places, const Remotes& clients, int size, int depth, std::set<int>& spared) {
  std::set<int> own;
  for (const auto& client : depth < kMostStages ? clients : Remotes{}) {
    const std::shared_ptr<Remote> stage = client->client->target.binding->CurrentIfOpen();
    if (!stage) continue;
    const Places theirs = Spare(stage->places, stage->clients, size, depth + 1, own);
    own.insert(theirs.empty() ? size - 1 : theirs.back());
  }
  spared.insert(own.begin(), own.end());
  Places left;
  for (int index = 0; index < size; ++index) {
    if (Includes(places, index) && !own.count(index)) left.push_back(index);
  }
  return left.empty() ? places : left;
}

// The arguments of the guest's _error_of, or None.
Value Describe(const std::optional<Error>& error, const std::string& pickle = {}) {
  if (!error) return {};
  return Tuple{error->kind() == Error::Kind::kPython, error->type(), error->message(),
               error->traceback(), Bytes{pickle}};
}

Value Describe(const Outcome& outcome) {
  if (outcome.result.objects.empty()) return Describe(outcome.error, outcome.result.bytes);
  return Describe(
      Error("TypeError", "The result cannot be pickled, so a client cannot get it.", ""));
}

struct HasLeft {};

// The clients of all the pools, by number.
struct Directory {
  std::mutex mutex;
  std::map<uint64_t, std::weak_ptr<Remote>> clients;
};

Directory& AllClients() {
  static auto* const directory = new Directory;  // Interpreters may still ask during the exit.
  return *directory;
}

std::shared_ptr<Remote> FindClient(uint64_t number) {
  const std::lock_guard lock(AllClients().mutex);
  const auto found = AllClients().clients.find(number);
  return found == AllClients().clients.end() ? nullptr : found->second.lock();
}

}  // namespace

// The IDs of a member's calls that have ended. Its lock is the last that a thread takes.
class Clients::Mailbox {
 public:
  ~Mailbox() {
    if (bell_ >= 0) close(bell_);
  }

  // A descriptor that becomes readable when the first ID arrives.
  int Bell() {
    const std::lock_guard lock(mutex_);
    if (bell_ < 0) bell_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return bell_ < 0 ? -errno : bell_.load();
  }

  void Add(uint64_t id) {
    std::unique_lock lock(mutex_);
    ids_.push_back(id);
    if (ids_.size() > 1) return;
    lock.unlock();
    changed_.notify_all();
    if (bell_ >= 0) eventfd_write(bell_, 1);
  }

  std::vector<uint64_t> Take() {
    eventfd_t rings;
    eventfd_read(bell_, &rings);
    const std::lock_guard lock(mutex_);
    return std::exchange(ids_, {});
  }

  std::vector<uint64_t> WaitAndTake() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kCheckInterval, [&] { return !ids_.empty(); });
    return std::exchange(ids_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<uint64_t> ids_;
  std::atomic<int> bell_ = -1;
};

Target MakeClient(Client client) {
  const std::shared_ptr<PoolCore> pool = client.target.binding->pool;
  client.target.binding->Current();  // It throws if the object is closed.
  const auto remote = pool->NewRemote(Remote::NewNumber() | kClientBit);
  remote->client = std::make_shared<const Client>(std::move(client));
  pool->clients().Add(remote);
  return Target(remote);
}

Remotes ClientsOf(const Work& work) {
  Remotes clients;
  const auto add = [&](const std::shared_ptr<Remote>& object) {
    if (object->client) clients.push_back(object);
    clients.insert(clients.end(), object->clients.begin(), object->clients.end());
  };
  if (work.target) add(work.target);
  for (const auto& object : work.arguments.objects) add(object);
  return clients;
}

Places SparingStages(Places places, const Remotes& clients, int size) {
  std::set<int> spared;
  return clients.empty() ? places : Spare(std::move(places), clients, size, 0, spared);
}

void Clients::Add(const std::shared_ptr<Remote>& client) {
  const std::lock_guard lock(AllClients().mutex);
  AllClients().clients[client->number] = client;
}

void Clients::Remove(uint64_t client) {
  const std::lock_guard lock(AllClients().mutex);
  AllClients().clients.erase(client);
}

void Clients::Enter(const Member& member) {
  const std::lock_guard lock(mutex_);
  accounts_[member.id] = {member.index, std::make_shared<Mailbox>(), std::make_shared<Mailbox>()};
}

void Clients::Leave(const Member& member) {
  std::unique_lock lock(mutex_);
  const auto account = accounts_.extract(member.id);
  lock.unlock();
  if (!account) return;
  for (const auto& [id, task] : account.mapped().calls) task->Cancel();
  account.mapped().for_thread->Add(0);  // No call has this ID. It ends a wait.
}

// What `function` returns is dropped outside the lock, as it may hold a client.
template <class Function>
auto Clients::With(uint64_t member, const Function& function) {
  const std::lock_guard lock(mutex_);
  const auto found = accounts_.find(member);
  if (found == accounts_.end()) throw HasLeft();
  return function(found->second);
}

std::shared_ptr<Task> Clients::Begin(const std::string& verb, uint64_t member, uint64_t id,
                                     std::istream& rest, Message arguments) {
  Caller caller{member, With(member, [](Account& account) { return account.index; })};
  uint64_t number = 0;
  rest >> caller.serial;
  std::string path;
  std::getline(rest >> number >> arguments.size.rows >> arguments.size.length >> std::ws, path);
  if (verb == "next") {
    const auto stream = With(member, [&](Account& account) { return account.streams.at(number); });
    return stream->Next(stream->opening()->needs.caller ? std::optional(caller) : std::nullopt);
  }
  const std::shared_ptr<Remote> remote = FindClient(number);
  if (!remote) {
    throw Error(Error::Kind::kClosed,
                "The host has dropped this client. To keep one, pass it to the factory.");
  }
  Target target = remote->client->target;
  target.path += path;
  if (&remote->pool->clients() == this) target.caller = caller;
  CallOptions options;
  if (const auto& timeout = remote->client->timeout) options = CallOptions::timeout(*timeout);
  options.priority = remote->client->priority;
  if (verb != "open") return target.Call(std::move(arguments), options);
  // Its items come in the format of the question, which here has only tensors, and none of those.
  const auto stream =
      std::make_shared<StreamState>(target, std::move(arguments), Message{"P", {}, {}}, options);
  With(member, [&](Account& account) { account.streams[id] = stream; });
  return stream->opening();
}

Message Clients::DescribeEnded(uint64_t member, const std::vector<uint64_t>& ids) {
  const auto calls = With(member, [&](Account& account) {
    std::vector<std::pair<uint64_t, std::shared_ptr<Task>>> found;
    for (const uint64_t id : ids) {
      const auto call = account.calls.find(id);
      if (call == account.calls.end()) continue;  // It was cancelled.
      found.push_back(*call);
      if (call->second->outcome().result.tensors.empty()) account.calls.erase(call);
    }
    return found;
  });
  Args fields;
  for (const auto& [id, task] : calls) {
    const Message& result = task->outcome().result;
    const Value bytes = result.tensors.empty() ? Value(Bytes{result.bytes}) : Value();
    fields.insert(fields.end(), {id, Describe(task->outcome()), bytes});
  }
  return EncodeArguments(fields);
}

std::optional<Message> Clients::Ask(const std::string& key, Message message) try {
  std::istringstream words(key);
  std::string verb;
  uint64_t member = 0, id = 0;
  words >> verb >> member >> id;
  const bool is_loop = verb == "post" || verb == "collect" || verb == "bell";
  const auto mailbox = With(
      member, [&](Account& account) { return is_loop ? account.for_loop : account.for_thread; });

  if (verb == "wait") return DescribeEnded(member, mailbox->WaitAndTake());
  if (verb == "collect") return DescribeEnded(member, mailbox->Take());
  if (verb == "bell") return EncodeArguments({mailbox->Bell()});
  if (verb == "block") {
    scheduler_.NoteBlocked(member);
    return Message{};
  }
  if (verb == "close") {
    With(member, [&](Account& account) { return account.streams.extract(id); });
    return Message{};
  }
  if (verb == "take" || verb == "cancel") {
    const auto call = With(member, [&](Account& account) { return account.calls.extract(id); });
    if (call && verb == "cancel") call.mapped()->Cancel();
    if (!call || verb == "cancel") return Message{};
    const Message& result = call.mapped()->outcome().result;
    return Message{result.bytes, result.tensors, {}};
  }
  try {
    const std::shared_ptr<Task> task = Begin(verb, member, id, words, std::move(message));
    With(member, [&](Account& account) { account.calls[id] = task; });
    task->OnEnd([mailbox, id] { mailbox->Add(id); });
    return Message{};
  } catch (const Error& error) {
    return EncodeArguments({Describe(error)});
  }
} catch (const HasLeft&) {
  return std::nullopt;
}

}  // namespace torch_deploy::internal
