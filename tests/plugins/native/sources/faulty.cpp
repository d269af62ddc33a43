// Each goes wrong on the number 2, in the way that its parameter "fault" names.
#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "type.hpp"

static void segfault() {
    int* volatile nowhere = nullptr;
    *nowhere = 1;
}

static int recurse(int depth) { return depth < 0 ? 0 : recurse(depth + 1) + recurse(depth + 2); }

static void go_wrong(const std::string& fault) {
    if (fault == "segfault") segfault();
    if (fault == "thread") std::thread(segfault).join();
    if (fault == "overflow") recurse(0);
    if (fault == "abort") std::abort();
    if (fault == "exit") _exit(7);
    if (fault == "throw") throw std::runtime_error("bad frame");
    while (fault == "hang") pause();
}

class Total {
public:
    explicit Total(pvp::Params& params) : fault_(params.get_string("fault")) {}

    void process(pvp::DataBucket& data) {
        if (data.get_int("x") == 2) go_wrong(fault_);
        data.set_int("y", total_ += data.get_int("x"));
    }

    pvp::Value close() { return total_; }

private:
    std::string fault_;
    int total_ = 0;
};

PVP_NODE(total) = pvp::describe<Total>().inputs("x: int").outputs("y: int").params("fault: string");

extern "C" pvp::DataBucket& twice(pvp::DataBucket& data, pvp::Params& params) {
    if (data.get_int("x") == 2) go_wrong(params.get_string("fault"));
    data.set_int("y", 2 * data.get_int("x"));
    return data;
}
