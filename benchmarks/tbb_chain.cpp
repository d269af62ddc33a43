// A chain of trivial nodes in a TBB flow graph, with a small map as the message.
// Usage: tbb_chain NODES ITEMS THREADS serial|unlimited. Prints the seconds that it took.
#include <tbb/flow_graph.h>
#include <tbb/global_control.h>

#include <chrono>
#include <cstdio>
#include <deque>
#include <map>
#include <string>

using Bucket = std::map<std::string, long>;
using Node = tbb::flow::function_node<Bucket, Bucket>;

int main(int argc, char** argv) {
    if (argc != 5) return 2;
    const long length = std::stol(argv[1]), items = std::stol(argv[2]);
    const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, std::stoul(argv[3]));
    const size_t concurrency = std::string(argv[4]) == "serial" ? tbb::flow::serial : tbb::flow::unlimited;

    tbb::flow::graph graph;
    std::deque<Node> chain;
    for (long index = 0; index < length; ++index) {
        chain.emplace_back(graph, concurrency, [](Bucket bucket) {
            ++bucket["x"];
            return bucket;
        });
        if (index > 0) tbb::flow::make_edge(chain[index - 1], chain[index]);
    }
    long total = 0;
    tbb::flow::function_node<Bucket> sink(graph, tbb::flow::serial, [&](const Bucket& bucket) {
        total += bucket.at("x");
        return tbb::flow::continue_msg();
    });
    tbb::flow::make_edge(chain.back(), sink);
    long next = 0;
    tbb::flow::input_node<Bucket> source(graph, [&](tbb::flow_control& control) {
        if (next == items) control.stop();
        return Bucket{{"x", next++}};
    });
    tbb::flow::make_edge(source, chain.front());

    const auto start = std::chrono::steady_clock::now();
    source.activate();
    graph.wait_for_all();
    std::printf("%.9f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    return total != items * (items - 1) / 2 + items * length;
}
