// Calls that one interpreter makes through the pool, as one stage of a pipeline calls the next.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "interpreter/host/pools/leases_and_streams.h"
#include "interpreter/host/pools/target.h"

namespace torch_deploy::internal {

// Where a client's calls go, and how.
struct Client {
  Target target;
  std::optional<Clock::duration> timeout;
  int priority = 0;
};

// An object that arrives in an interpreter as a client.
Target MakeClient(Client client);

// The clients that this work may call: its arguments, and those that its objects were made with.
Remotes ClientsOf(const Work& work);

// A call that waits for a client's answer keeps its interpreter. So this leaves out of `places` one
// interpreter for each stage that the clients lead to, unless none would be left.
Places SparingStages(Places places, const Remotes& clients, int size);

// The host's end of the guest's calls/clients.py, for one pool.
class Clients {
 public:
  explicit Clients(Scheduler& scheduler) : scheduler_(scheduler) {}

  void Add(const std::shared_ptr<Remote>& client);
  void Remove(uint64_t client);
  // The member may ask until it leaves. Then its calls are cancelled, and its streams closed.
  void Enter(const Member& member);
  void Leave(const Member& member);

  // The key is "VERB MEMBER ID" and more. The guest gives each of its calls an ID.
  // - "call" and "open" take " SERIAL CLIENT ROWS LENGTH PATH" and the arguments. "open" starts a
  //   stream. SERIAL is that of Caller. The client may belong to any pool of the process. The
  //   answer is empty, or an error.
  // - "next" takes " SERIAL STREAM", with the ID of the opening, and asks for an item.
  // - "block" is Policy::NoteBlocked.
  // - "cancel" ends a call, and "close" a stream.
  // - "wait" answers, within a moment, with the ID, error and result of each call that has ended.
  // - "take" answers with a result that "wait" has left out, because it has tensors.
  // - For an event loop, "post" is like "call", and "collect" is like "wait" for those calls but
  //   answers at once. "bell" answers with a descriptor that is readable when one has ended.
  // There is no answer for a member that has left.
  std::optional<Message> Ask(const std::string& key, Message message);

 private:
  class Mailbox;
  struct Account {
    int index;
    std::shared_ptr<Mailbox> for_thread, for_loop;
    std::map<uint64_t, std::shared_ptr<Task>> calls = {};
    std::map<uint64_t, std::shared_ptr<StreamState>> streams = {};
  };

  Message DescribeEnded(uint64_t member, const std::vector<uint64_t>& ids);
  std::shared_ptr<Task> Begin(const std::string& verb, uint64_t member, uint64_t id,
                              std::istream& rest, Message arguments);
  template <class Function>
  auto With(uint64_t member, const Function& function);

  Scheduler& scheduler_;
  std::mutex mutex_;
  // By member.
  std::map<uint64_t, Account> accounts_;
};

}  // namespace torch_deploy::internal
