// Nodes that exercise type.hpp, with no OpenCV.
#include <atomic>
#include <chrono>
#include <thread>

#include "type.hpp"

using namespace pvp;

#define FUNCTION(name) extern "C" DataBucket& name(DataBucket& data, [[maybe_unused]] Params& params)

// Each copies "x" to "y" through a C++ type, from the parameters if it is there.
#define ECHO(name, getter, setter)                                            \
    FUNCTION(name) {                                                          \
        data.setter("y", (params.has("x") ? params : data).getter("x"));      \
        return data;                                                          \
    }
ECHO(echo_int, get_int, set_int)
ECHO(echo_float, get_double, set_float)
ECHO(echo_bool, get_bool, set_bool)
ECHO(echo_string, get_string, set_string)
ECHO(echo_size, get_size, set_size)
ECHO(echo_rect, get_rect, set_rect)
ECHO(echo_image, get_image, set_image)
ECHO(echo_tensor, get_tensor, set_tensor)
ECHO(echo_json, get_json, set_json)
ECHO(echo_detections, get_detections, set_detections)
ECHO(echo_floats, get_list<double>, set_list)
ECHO(echo_nested, get_list<std::vector<std::optional<int>>>, set_list)

extern "C" int a_variable;
int a_variable = 3;

FUNCTION(add) {
    data.set_int("sum", data.get_int("a") + data.get_int("b"));
    data.set_int("twice", 2 * data.get_int("sum"));
    return data;
}

FUNCTION(own_bucket) {
    static DataBucket kept;
    if (!kept.has("y")) kept.set("y", data.get_json("x"));
    return kept;
}

FUNCTION(parse) {
    data.set_json("y", Value::json_text(data.get_string("x")));
    return data;
}

FUNCTION(describe_user) {
    const View user = data.view("x");
    data.set_json("y", Value::record({{"name", user["name"]}, {"tags", Value::list({user["tags"][1], 2.5, "!"})}}));
    return data;
}

FUNCTION(negate) {
    Value tensor = data.get_tensor("x");
    for (size_t index = 0; index < tensor.element_count(); ++index) tensor.data<float>()[index] *= -1;
    data.set_tensor("y", std::move(tensor));
    return data;
}

FUNCTION(wide_boxes) {
    const Detections found = data.get_detections("x");
    std::vector<size_t> rows;
    std::vector<double> widths;
    size_t row = 0;
    for (const auto& [left, top, right, bottom] : found.boxes()) {
        if (right - left > bottom - top) rows.push_back(row), widths.push_back(right - left);
        ++row;
    }
    Detections wide = found.select(rows);
    wide.set_column("width", widths);
    data.set_detections("y", wide);
    return data;
}

FUNCTION(short_column) {
    Detections found = data.get_detections("x");
    found.set_column("age", std::vector<int>{});
    data.set_detections("y", found);
    return data;
}

FUNCTION(skipper) {
    const int x = data.get_int("x");
    if (x == 0) return data.skip();
    data.set_int("y", x);
    data.skip("z");
    return data;
}

FUNCTION(thrower) {
    data.set("y", Value::image({64, 64}));
    switch (data.get_int("x")) {
        case 0: throw std::invalid_argument("no good: é");
        case 1: throw "a literal";
        case 2: throw 7;
    }
    return data;
}

// Says whether another call was inside at the same time, waiting up to "x" milliseconds for one.
FUNCTION(meet) {
    static std::atomic<int> inside{0}, meetings{0};
    const int before = meetings;
    if (++inside > 1) ++meetings;
    for (int waited = 0; meetings == before && waited < data.get_int("x"); ++waited)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    --inside;
    data.set_bool("y", meetings != before);
    return data;
}

FUNCTION(greet) {
    const std::string name = data.get_or<std::string>("name", "nobody");
    data.set_string("text", params.get_string("greeting") + name + data.view("item")["stream"].as<std::string>());
    return data;
}
PVP_NODE(greet) = describe<greet>()
                      .inputs("name: string?, item: item")
                      .outputs("text: string")
                      .params(R"(greeting: string = "Hi, ", box: size = 4, limit: float?)")
                      .doc("Greets.")
                      .parallel();

class Total {
public:
    explicit Total(Params& params) : total_(params.get_int("start")) {
        if (total_ < 0) throw std::range_error("start is negative");
    }
    void process(DataBucket& data) {
        seen_.push(data.get_json("x"));
        data.set_int("total", total_ += data.get_int("x"));
    }
    Value close() { return Value::record({{"total", total_}, {"seen", seen_}}); }

private:
    int total_;
    Value seen_ = Value::list();
};
PVP_NODE(total) = describe<Total>().inputs("x: int").outputs("total: int").params("start: int = 0");

struct Quiet {
    void process(DataBucket&) {}
};
PVP_NODE(quiet) = describe<Quiet>().inputs("x: any");
PVP_NODE(misdescribed) = describe<Quiet>().inputs("x: imgae");
