from few_shot.export.onnx_format import drop_unused


def test_pruning_keeps_a_deep_chain_and_what_a_branch_reads(onnx_extra):
    from onnx import TensorProto, ValueInfoProto, helper

    def graph_of(nodes, output, constants=()):
        constants = [TensorProto(name=name) for name in constants]
        return helper.make_graph(nodes, "", [], [ValueInfoProto(name=output)], constants)

    chain = [helper.make_node("Neg", [f"x{i}"], [f"x{i + 1}"]) for i in range(2000)]
    branch = graph_of([helper.make_node("Add", ["x2000", "bias"], ["sum"])], "sum")
    choice = helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)
    spare = helper.make_node("Add", ["x5", "spare"], ["unread"])
    graph = graph_of([*chain, spare, choice], "y", ["spare", "bias", "flag"])
    drop_unused(graph)
    assert list(graph.node) == [*chain, choice]
    assert [each.name for each in graph.initializer] == ["bias", "flag"]
