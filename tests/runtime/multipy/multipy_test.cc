// Written as a torch::deploy program would be: it uses nothing of our own interface.
#include <caffe2/serialize/file_adapter.h>
#include <gtest/gtest.h>
#include <multipy/runtime/deploy.h>
#include <multipy/runtime/path_environment.h>
#include <torch/csrc/deploy/deploy.h>
#include <torch/csrc/deploy/path_environment.h>

#include <future>

namespace {

using torch::deploy::InterpreterManager;
using torch::deploy::InterpreterSession;
using torch::deploy::Obj;
using torch::deploy::ReplicatedObj;

static_assert(std::is_same_v<multipy::runtime::InterpreterManager, InterpreterManager>);

const at::ArrayRef<at::IValue> kNoArgs;

template <class Action>
std::string FailureOf(Action action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "no failure";
}
#define EXPECT_FAILURE(part, ...) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, part, FailureOf([&] { __VA_ARGS__; }))

// With the names of torch.
Obj Evaluate(InterpreterSession& session, const std::string& source) {
  const Obj globals = session.global("torch", "__dict__");
  return session.global("builtins", "eval")({session.fromIValue(source), globals});
}

class Multipy : public testing::Test {
 protected:
  InterpreterSession On(int index) { return manager.allInstances()[index].acquireSession(); }

  std::string PackagePath() {
    const std::string path = testing::TempDir() + "/model.pt";
    On(0).global("write_package", "write")({path});
    return path;
  }

  void* AddressIn(int index, const ReplicatedObj& model, const char* module, const char* name) {
    auto session = model.acquireSession(&manager.allInstances()[index]);
    const Obj owner = module ? session.self.attr(module) : session.self;
    return owner.attr(name).toIValue().toTensor().data_ptr();
  }

  InterpreterManager manager{2};
};

TEST_F(Multipy, InterpretersAreApart) {
  manager.registerModuleSource("identity", "of_none = id(None)");
  EXPECT_EQ(manager.countRegisteredModuleSources(), 2);
  EXPECT_NE(On(0).global("identity", "of_none").toIValue().toInt(),
            On(1).global("identity", "of_none").toIValue().toInt());
  EXPECT_EQ(On(1).global("torch.version", "interp").toIValue().toInt(), 1);
}

TEST_F(Multipy, SessionsSpreadOutAndNeverWait) {
  const auto index = [](InterpreterSession& session) {
    return session.global("torch.version", "interp").toIValue().toInt();
  };
  {
    auto first = manager.acquireOne(), second = manager.acquireOne(), third = manager.acquireOne();
    EXPECT_EQ((std::vector{index(first), index(second), index(third)}),
              (std::vector<int64_t>{0, 1, 0}));
  }
  manager.debugLimitInterpreters(1);
  auto first = manager.acquireOne(), second = manager.acquireOne();
  EXPECT_EQ(index(second), 0);
  EXPECT_FAILURE("from 1 to 2", manager.debugLimitInterpreters(3));
}

TEST_F(Multipy, TwoSessionsRunAtOnce) {
  // Each end of a pipe opens only once the other does.
  const std::string pipe = testing::TempDir() + "/rendezvous";
  auto reader = manager.acquireOne(), writer = manager.acquireOne();
  reader.global("os", "mkfifo")({pipe});
  auto reading = std::async(std::launch::async, [&] {
    return reader.global("io", "open")({pipe}).attr("read")(kNoArgs).toIValue().toStringRef();
  });
  writer.global("pathlib", "Path")({pipe}).attr("write_text")({"met"});
  EXPECT_EQ(reading.get(), "met");
}

TEST_F(Multipy, ObjectsKeepTheirIdentity) {
  auto session = manager.acquireOne();
  Obj list = session.global("builtins", "list")(kNoArgs);
  list.attr("append")({5});
  session.global("operator", "iadd")({list, list});
  EXPECT_EQ(list.toIValue().toIntVector(), (std::vector<int64_t>{5, 5}));
  EXPECT_TRUE(list.hasattr("sort"));
  EXPECT_FALSE(list.hasattr("keys"));
  EXPECT_EQ(session.global("builtins", "int").callKwargs({"ff"}, {{"base", 16}}).toIValue(), 255);
}

TEST_F(Multipy, IValuesComeBackAsTheyWent) {
  c10::Dict<std::string, double> dict;
  dict.insert("a", 0.5);
  auto session = manager.acquireOne();
  for (const at::IValue& value : std::vector<at::IValue>{{},
                                                         true,
                                                         -3,
                                                         2.5,
                                                         "naïve",
                                                         dict,
                                                         c10::List<int64_t>{1, 2},
                                                         c10::Device("cpu"),
                                                         c10::complex<double>(1, 2),
                                                         c10::ivalue::Tuple::create(1, "two")}) {
    const at::IValue back = session.fromIValue(value).toIValue();
    EXPECT_EQ(back, value);
    EXPECT_EQ(*back.type(), *value.type());
  }
  EXPECT_EQ(Evaluate(session, "[ones(1), zeros(2)]").toIValue().toTensorVector().size(), 2);
  EXPECT_EQ(Evaluate(session, "[1, 'a']").toIValue().toListRef()[1], "a");
  EXPECT_TRUE(Evaluate(session, "[]").toIValue().toTensorVector().empty());
  EXPECT_EQ(Evaluate(session, "bfloat16").toIValue().toScalarType(), at::kBFloat16);
}

TEST_F(Multipy, TensorsCrossWithoutACopy) {
  const at::Tensor tensor = at::zeros({2, 3}).t();
  On(0).fromIValue(tensor).attr("add_")({1});
  const at::Tensor back = On(1).fromIValue(tensor).attr("add_")({1}).toIValue().toTensor();
  EXPECT_TRUE(tensor.equal(at::full({3, 2}, 2.0f)));
  EXPECT_EQ(back.data_ptr(), tensor.data_ptr());
  EXPECT_EQ(back.strides(), tensor.strides());
}

TEST_F(Multipy, CallsFollowTheCallersGradMode) {
  const auto ask = [&](const char* name) {
    return On(0).global("torch", name)(kNoArgs).toIValue();
  };
  EXPECT_EQ(ask("is_grad_enabled"), true);
  const at::NoGradGuard no_grad;
  EXPECT_EQ(ask("is_grad_enabled"), false);
  const c10::InferenceMode inference;
  EXPECT_EQ(ask("is_inference_mode_enabled"), true);
}

TEST_F(Multipy, PackageLoadsAndRuns) {
  auto package = manager.loadPackage(PackagePath());
  const auto example = package.loadPickle("model", "example.pkl").acquireSession().self.toIValue();
  const at::Tensor input = example.toTupleRef().elements()[0].toTensor();
  const at::Tensor expected = example.toTupleRef().elements()[1].toTensor();
  const ReplicatedObj model = package.loadPickle("model", "model.pkl");

  std::vector<std::future<at::IValue>> results;
  for (int count = 0; count < 6; ++count) {
    results.push_back(std::async(std::launch::async, [&] { return model({input}); }));
  }
  for (auto& result : results) EXPECT_TRUE(result.get().toTensor().allclose(expected));
  EXPECT_TRUE(model.callKwargs({input}, {{"scale", 2}}).toTensor().allclose(expected * 2));
  EXPECT_TRUE(model.callKwargs({{"input", input}}).toTensor().allclose(expected));
  EXPECT_TRUE(model.hasattr("features"));
  EXPECT_EQ(package.loadText("extra", "note"), "text");
  EXPECT_EQ(package.loadBinary("extra", "blob"), std::string("\xff\0", 2));
}

TEST_F(Multipy, PackageReplicasShareTheirWeightsButNotTheirBuffers) {
  ReplicatedObj model = manager.loadPackage(PackagePath()).loadPickle("model", "model.pkl");
  void* weights = AddressIn(0, model, "linear", "weight");
  EXPECT_EQ(AddressIn(1, model, "linear", "weight"), weights);
  EXPECT_NE(AddressIn(0, model, nullptr, "calls"), AddressIn(1, model, nullptr, "calls"));

  model.acquireSession().self.attr("__setattr__")({"mark", 1});
  EXPECT_TRUE(model.hasattr("mark"));
  model.unload();
  EXPECT_FALSE(model.hasattr("mark"));
  EXPECT_EQ(AddressIn(0, model, "linear", "weight"), weights);
}

TEST_F(Multipy, PackageLoadsFromAReader) {
  const std::string path = PackagePath();
  auto package = manager.loadPackage(std::make_shared<caffe2::serialize::FileAdapter>(path));
  std::remove(path.c_str());
  const ReplicatedObj model = package.loadPickle("model", "model.pkl");
  auto session = model.acquireSession(&manager.allInstances()[1]);
  EXPECT_EQ(session.self.attr("features")(kNoArgs).toIValue(), 4);
}

TEST_F(Multipy, MovableKeepsChangesAndSharesStorage) {
  auto package = manager.loadPackage(PackagePath());
  ReplicatedObj model;
  void* weights;
  {
    auto session = package.acquireSession();
    Obj loaded = session.self.attr("load_pickle")({"model", "model.pkl"}).attr("double")(kNoArgs);
    weights = loaded.attr("linear").attr("weight").toIValue().toTensor().data_ptr();
    model = package.createMovable(loaded, &session);
  }
  EXPECT_EQ(AddressIn(1, model, "linear", "weight"), weights);
  EXPECT_EQ(model({at::ones({1, 4}, at::kDouble)}).toTensor().scalar_type(), at::kDouble);
}

TEST_F(Multipy, MovableKeepsViewsAndEmptyTensors) {
  auto source = On(0), target = On(1);
  ReplicatedObj moved =
      source.createMovable(Evaluate(source, "(lambda x: [x, x[2:], empty(0)])(arange(4))"));
  const auto tensors = moved.toObj(&target).toIValue().toTensorVector();
  EXPECT_EQ(tensors[1].data_ptr<int64_t>(), tensors[0].data_ptr<int64_t>() + 2);
  EXPECT_EQ(tensors[2].numel(), 0);
}

TEST_F(Multipy, MethodWrapperIsAnIMethod) {
  const ReplicatedObj model = manager.loadPackage(PackagePath()).loadPickle("model", "model.pkl");
  const torch::deploy::PythonMethodWrapper wrapper(model, "forward"), bare(model, "features");
  const torch::IMethod& method = wrapper;
  EXPECT_EQ(method.name(), "forward");
  EXPECT_EQ(method.getArgumentNames(), (std::vector<std::string>{"input", "scale"}));
  EXPECT_TRUE(method({at::ones({4})}, {{"scale", 0}}).toTensor().equal(at::zeros({3})));
  EXPECT_TRUE(bare.getArgumentNames().empty());
}

TEST_F(Multipy, MistakesAreRuntimeErrors) {
  auto first = On(0), second = On(1);
  const Obj foreign = second.fromIValue(1);
  EXPECT_FAILURE("ZeroDivisionError", Evaluate(first, "1 / 0"));
  EXPECT_FAILURE("SystemExit", first.global("sys", "exit")({3}));
  EXPECT_FAILURE("No module named 'nowhere'", first.global("nowhere", "x"));
  EXPECT_FAILURE("lives in interpreter 1", first.global("builtins", "abs")({foreign}));
  EXPECT_FAILURE("another session", manager.createMovable(foreign, &first));
  EXPECT_FAILURE("cannot hold this set", Evaluate(first, "{1}").toIValue());
  EXPECT_FAILURE("dense", first.fromIValue(at::ones({2}).to_sparse()));
  EXPECT_FAILURE("The Obj is empty", first.self.toIValue());
  EXPECT_FAILURE("The ReplicatedObj is empty", ReplicatedObj()({}));
  EXPECT_FAILURE("No such file or directory: 'missing.pt'", manager.loadPackage("missing.pt"));
  EXPECT_FAILURE("absent.pkl",
                 manager.loadPackage(PackagePath()).loadPickle("model", "absent.pkl"));
  EXPECT_FAILURE("1 > 2 does not hold. why", MULTIPY_CHECK(1 > 2, "why"));
  EXPECT_FAILURE("false does not hold", MULTIPY_INTERNAL_ASSERT(false));
}

TEST(Manager, LeavesNoModuleToTheNextOne) {
  for (const int number : {1, 2}) {
    InterpreterManager manager(2);
    manager.registerModuleSource("setting", "value = " + std::to_string(number));
    for (const auto& interpreter : manager.allInstances()) {
      EXPECT_EQ(interpreter.acquireSession().global("setting", "value").toIValue(), number);
    }
  }
}

TEST(Manager, ItsObjectsFailOnceItIsGone) {
  ReplicatedObj function;
  at::Tensor tensor;
  {
    InterpreterManager manager(1);
    auto session = manager.acquireOne();
    function = manager.createMovable(session.global("math", "sqrt"), &session);
    tensor = session.global("torch", "ones")({3}).toIValue().toTensor();
    EXPECT_EQ(function({9}), 3.0);
  }
  EXPECT_FAILURE("closed", function({9}));
  EXPECT_EQ(tensor.sum().item<float>(), 3);
}

TEST(Environment, PathEnvironmentAddsItsFolder) {
  std::ofstream(testing::TempDir() + "/on_the_path.py") << "answer = 42\n";
  const multipy::runtime::Interpreter alone(
      std::make_shared<multipy::runtime::PathEnvironment>(testing::TempDir()));
  auto session = alone.acquireSession();
  EXPECT_EQ(session.global("on_the_path", "answer").toIValue(), 42);
  EXPECT_FAILURE("has no manager", session.createMovable(session.fromIValue(1)));
}

TEST(Environment, ConfiguresEveryInterpreter) {
  struct Recording : torch::deploy::Environment {
    const std::vector<std::string>& getExtraPythonPaths() override { return paths; }
    void configureInterpreter(torch::deploy::Interpreter* interpreter) override {
      const Obj path = interpreter->acquireSession().global("sys", "path");
      seen.push_back(path.attr("__getitem__")({-1}).toIValue().toStringRef());
    }
    std::vector<std::string> paths = {"/extra"}, seen;
  };
  const auto environment = std::make_shared<Recording>();
  const InterpreterManager manager(2, environment);
  EXPECT_EQ(environment->seen, (std::vector<std::string>{"/extra", "/extra"}));
}

}  // namespace
