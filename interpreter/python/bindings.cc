// torch_deploy._native: the host's core, in terms of messages. _native.pyi describes it.
#include "interpreter/host/pools/leases_and_streams.h"
#include "interpreter/host/pools/pool_core.h"
#include "interpreter/host/pools/replication.h"
#include "interpreter/host/pools/updates.h"
#include "interpreter/python/conversions.h"
#include "interpreter/python/task_type.h"
#include "interpreter/wire/builtin_data.h"

namespace torch_deploy::python {
namespace {

using Waits = py::call_guard<WithoutGil>;

// For a caller that has no future. Whatever ends the wait early cancels the calls.
void WaitDirectly(const Tasks& tasks) {
  for (const auto& task : tasks) task->is_direct = true;
  WaitForAll(tasks);
}

// Returns the events, and the references that Python is to drop.
py::tuple TakeEvents(double timeout) {
  std::vector<Events::Event> events;
  {
    const WithoutGil waiting;
    events = Events::Get().TakeAll(Duration(timeout));
  }
  py::list taken, references;
  for (const Events::Event& event : events) {
    py::tuple arguments;
    if (const auto& record = event.record) {
      py::tuple error;
      if (const auto& each = record->exception) {
        error = py::make_tuple(each->type(), each->message(), each->traceback());
      }
      arguments = py::make_tuple(record->interpreter, record->level, record->logger,
                                 Text(record->message), error, record->extra);
    }
    if (event.token) taken.append(py::make_tuple(event.token, arguments));
    if (event.reference) references.append(py::reinterpret_steal<py::object>(event.reference));
  }
  return py::make_tuple(taken, references);
}

// Of the calls that have not ended: "waiting" futures, or the "direct" ones.
void CancelCalls(PoolCore& pool, const std::string& which) {
  if (!pool.IsInOwnProcess()) return;
  for (const auto& task : pool.scheduler().UnendedTasks()) {
    const bool is_future = task->needs.is_counted && !task->is_direct && !task->needs.permit;
    if (which == "waiting" ? is_future : task->is_direct.load()) {
      task->Cancel(/*interrupt=*/which != "waiting");
    }
  }
}

std::shared_ptr<PoolCore> OpenPool(
    int interpreters, std::vector<std::string> devices, int intra_op_threads, bool inference_mode,
    std::optional<size_t> queue_limit, std::vector<std::string> python_paths,
    std::vector<std::string> packages, std::vector<std::string> shared_libraries,
    uint64_t log_token, bool cudnn_attention, int cuda_connections, bool save_memory,
    std::optional<double> stuck_after, std::optional<uint64_t> max_tasks_per_child,
    std::vector<std::string> python_flags) {
  PoolOptions options;
  options.interpreters = interpreters;
  options.devices = std::move(devices);
  options.intra_op_threads = intra_op_threads;
  options.inference_mode = inference_mode;
  options.queue_limit = queue_limit;
  options.python_paths = std::move(python_paths);
  options.packages = std::move(packages);
  options.shared_libraries = std::move(shared_libraries);
  options.cudnn_attention = cudnn_attention;
  options.cuda_connections = cuda_connections;
  options.save_memory = save_memory;
  if (stuck_after) options.stuck_after = Duration(*stuck_after);
  options.max_tasks_per_child = max_tasks_per_child;
  if (log_token) {
    options.log_sink = [=](const LogRecord& record) { Events::Get().Push({log_token, record}); };
  }
  PoolCore::BreakAllOnCrash();
  return PoolCore::Open(options, std::move(python_flags));
}

py::list BucketsOf(const Histogram& histogram) {
  py::list buckets;
  for (const auto& [bound, count] : histogram.buckets) buckets.append(py::make_tuple(bound, count));
  return buckets;
}

py::tuple StatsOfObject(const Target& target) {
  const auto fields = [](const Histogram& each) {
    return py::make_tuple(each.count, each.sum, BucketsOf(each), each.quantile(0.5),
                          each.quantile(0.99));
  };
  const ObjectStats stats = target.stats();
  return py::make_tuple(stats.calls, stats.failed, fields(stats.wait_seconds),
                        fields(stats.run_seconds), fields(stats.batch_sizes));
}

py::dict StatsOf(PoolCore& pool) {
  using namespace py::literals;
  const Stats stats = pool.stats();
  const py::object failure = stats.failure.empty() ? py::object(py::none()) : Text(stats.failure);
  return py::dict(
      "queue_depth"_a = stats.queue_depth, "busy_interpreters"_a = stats.busy_interpreters,
      "calls"_a = stats.calls, "errors"_a = stats.errors, "timeouts"_a = stats.timeouts,
      "cancellations"_a = stats.cancellations, "rejections"_a = stats.rejections,
      "batches"_a = stats.batches, "busy_seconds"_a = stats.busy_seconds,
      "latency_sum"_a = stats.latency.sum, "latency_buckets"_a = BucketsOf(stats.latency),
      "latency_p50"_a = stats.latency.quantile(0.5), "latency_p99"_a = stats.latency.quantile(0.99),
      "graph_calls"_a = stats.graph_calls, "graph_replays"_a = stats.graph_replays,
      "replacements"_a = stats.replacements, "kept_interpreters"_a = stats.kept_interpreters,
      "failure"_a = failure);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator(Translate);
  module.def("set_error_types", [](py::dict types) { error_types = types.release(); });
  module.def("take_events", TakeEvents);
  module.def("push_event", [](uint64_t token) { Events::Get().Push({token}); });
  module.def("reset_events", Events::Reset);
  module.def("wait_directly", WaitDirectly, Waits());
  static PyMethodDef functions[] = {{"is_builtin_data", wire::IsBuiltinData, METH_O, nullptr}, {}};
  if (PyModule_AddFunctions(module.ptr(), functions) != 0) throw py::error_already_set();
  AddTaskType(module);

  py::class_<Pad>(module, "Pad")
      .def(py::init([](std::map<PositionOrName, double> fill, bool is_left,
                       std::vector<PositionOrName> trim) {
        return Pad{std::move(fill), is_left ? Pad::Side::kLeft : Pad::Side::kRight,
                   std::move(trim)};
      }));

  py::class_<Target>(module, "Target")
      .def_readonly("path", &Target::path)
      .def("number", [](const Target& target) { return target.binding->Current()->number; })
      .def("attribute", &Target::Attribute)
      .def("batched",
           [](const Target& target, size_t max_batch, double max_wait,
              std::vector<PositionOrName> batch_args, bool retry_alone,
              std::optional<size_t> max_rows, std::optional<Pad> pad) {
             return target.Batched({max_batch, Duration(max_wait), std::move(batch_args),
                                    retry_alone, max_rows, std::move(pad)});
           })
      .def("client",
           [](const Target& target, std::optional<double> timeout, int priority) {
             Client client{target, {}, priority};
             if (timeout) client.timeout = Duration(*timeout);
             return MakeClient(std::move(client));
           })
      .def("call_all", CallAll, Waits())
      .def("update", Update, Waits())
      .def("initialize", Initialize, Waits())
      .def("stats", StatsOfObject)
      .def("get", &Target::Get)
      .def("check_name", CheckName, Waits())
      .def("factory_arguments",
           [](const Target& target) { return ToPython(RecipeOf(target)->arguments); })
      .def(
          "reload",
          [](const Target& target, std::optional<Message> arguments) {
            Recipe recipe = *RecipeOf(target);
            if (arguments) recipe.arguments = std::move(*arguments);
            return Reload(target, std::move(recipe));
          },
          Waits())
      .def("close", CloseReplicas, Waits())
      .def(
          "memory",
          [](const Target& target) {
            const MemoryUse use = MeasureMemory(target);
            return std::pair(use.shared_bytes, use.private_bytes);
          },
          Waits());

  py::class_<StreamState>(module, "Stream")
      .def(py::init<const Target&, Message, Message, const CallOptions&>())
      .def("opening", &StreamState::opening)
      .def("next", [](StreamState& stream) { return stream.Next(); })
      .def("close", &StreamState::Close);

  py::class_<PoolCore, std::shared_ptr<PoolCore>>(module, "Pool")
      .def_static("open", OpenPool, Waits())
      .def("size", &PoolCore::size)
      .def("check_index", &PoolCore::CheckIndex)
      .def("named", Target::Named)
      .def(
          "replicate",
          [](const std::shared_ptr<PoolCore>& pool, std::string factory, Message arguments,
             bool shares, bool cuda_graphs, int concurrency, std::vector<int> interpreters) {
            const ReplicateOptions options{shares ? Share::kParameters : Share::kNothing,
                                           cuda_graphs, concurrency, std::move(interpreters)};
            return Replicate(pool, {std::move(factory), std::move(arguments), options});
          },
          Waits())
      .def("stats", StatsOf)
      .def("stacks",
           [](PoolCore& pool) {
             const std::vector<std::string> stacks = pool.Stacks();
             return std::vector<py::bytes>(stacks.begin(), stacks.end());
           })
      .def("resize", &PoolCore::Resize, Waits())
      .def("restart", &PoolCore::Restart, Waits())
      .def("has_room",
           [](PoolCore& pool) { return !pool.IsInOwnProcess() || pool.scheduler().HasRoom(); })
      .def(
          "close_within", [](PoolCore& pool, double limit) { pool.CloseWithin(Duration(limit)); },
          Waits())
      .def("cancel_calls", CancelCalls)
      .def("has_calls",
           [](PoolCore& pool) {
             return pool.IsInOwnProcess() && !pool.scheduler().UnendedTasks().empty();
           })
      .def("begin_close", &PoolCore::BeginClose)
      .def("abandon", &PoolCore::Abandon)
      .def("close", &PoolCore::Close, Waits())
      .def("push_event_when_closed",
           [](PoolCore& pool, uint64_t token) { pool.closed().OnSet(Pushing(token)); });

  py::class_<LeaseState>(module, "Lease")
      .def(py::init<std::shared_ptr<PoolCore>>())
      .def("acquire", &LeaseState::Acquire)
      .def("try_acquire", &LeaseState::TryAcquire)
      .def("end", &LeaseState::End)
      .def("index", &LeaseState::index)
      .def("local", &LeaseState::Local);
}

}  // namespace torch_deploy::python
