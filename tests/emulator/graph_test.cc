// driver/graph.h, and the emulator's graphs beneath it.
#include "tests/emulator/machine.h"
#include "tests/shim/graph/shim.h"

namespace {

class Graph : public Machine {
 protected:
  // Four writes of 1 to 4, each a byte shorter than the last. Only the last may start early.
  tl_status Build(uint32_t cluster = 0) {
    std::vector<shim_touch> jobs(4);
    std::vector<shim_node> nodes(4);
    for (uint8_t i = 0; i < 4; i++) {
      jobs[i] = {memory, 4u - i, 1, 0, true, static_cast<uint8_t>(i + 1)};
      nodes[i] = {&jobs[i], cluster, i != 1, i != 2};
    }
    return shim_graph_build(touch, nodes.data(), nodes.size(), &graph);
  }

  void ExpectWritten() {
    OK(CU(cuMemcpyDtoHAsync)(pinned, memory, 4, a));
    Sync(a);
    EXPECT_EQ(std::vector<int>(pinned, pinned + 4), std::vector<int>({4, 3, 2, 1}));
  }

  tl_graph *graph = nullptr;
};

TEST_F(Graph, ReplaysInOrderAndMayBeDestroyedInFlight) {
  OK(Build(2));
  EXPECT_EQ(tl_emulator_call_count("cuGraphAddDependencies"), 1u);
  EXPECT_EQ(tl_emulator_call_count("cuGraphKernelNodeSetAttribute"), 4u);
  OK(shim_graph_launch(graph, a));
  ExpectWritten();
  Write(a, memory);
  OK(tl_emulator_hold_stream(a));
  OK(shim_graph_launch(graph, a));
  EXPECT_EQ(Ledger().graphs, 1u);
  shim_graph_destroy(graph);
  EXPECT_EQ(Ledger().graphs, 0u);
  OK(tl_emulator_release_stream(a));
  ExpectWritten();
}

TEST_F(Graph, OlderCardsGetFullEdges) {
  for (tl_emulator_profile profile : {TL_EMULATOR_MAXWELL, TL_EMULATOR_WSL}) {
    Open(Options(profile));
    ASSERT_EQ(Build(), TL_OK);
    EXPECT_EQ(tl_emulator_call_count("cuGraphAddDependencies"), 0u);
    OK(shim_graph_launch(graph, a));
    ExpectWritten();
    shim_graph_destroy(graph);
  }
}

TEST_F(Graph, NodesAreChecked) {
  EXPECT_NE(Build(3), TL_OK);
  ExpectFinding("BAD_LAUNCH", {"cluster"});
  OK(Build());
  Read(b, memory, 1);
  Settle();
  OK(shim_graph_launch(graph, a));
  Settle();
  EXPECT_EQ(TakeFindings().substr(0, 5), "RACE:");
  shim_graph_destroy(graph);
}

TEST_F(Graph, AFailedBuildLeavesNothing) {
  for (const char *call : {"cuGraphCreate", "cuGraphAddKernelNode", "cuGraphKernelNodeSetAttribute",
                           "cuGraphAddDependencies", "cuGraphInstantiateWithFlags"}) {
    OK(tl_emulator_fail_call(call, 1, 0));
    EXPECT_NE(Build(2), TL_OK) << call;
    EXPECT_EQ(Ledger().graphs, 0u) << call;
  }
}

TEST_F(Graph, ALeakIsReported) {
  CUgraph leaked = nullptr;
  OK(CU(cuGraphCreate)(&leaked, 0));
  Close();
  ExpectFinding("LEAK", {"1 graph"});
}

}  // namespace
