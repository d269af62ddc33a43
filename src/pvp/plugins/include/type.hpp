// All that a C++17 plug-in for pvp includes:
//
//     extern "C" pvp::DataBucket& add(pvp::DataBucket& data, pvp::Params& params) {
//         data.set_int("result", data.get_int("a") + data.get_int("b"));
//         return data;
//     }
//
// OpenCV's types are there if its headers are found, unless PVP_NO_OPENCV is defined. No C++ type or
// exception leaves the plug-in: everything here is compiled into it, on top of pvp.h.
#ifndef PVP_TYPE_HPP
#define PVP_TYPE_HPP

#include <memory>

#include "pvp/detections.hpp"
#include "pvp/value.hpp"

#if !defined(PVP_NO_OPENCV) && __has_include(<opencv2/core.hpp>)
#define PVP_WITH_OPENCV
#include "pvp/opencv.hpp"
#endif

namespace pvp {

// A node's parameters. Every getter throws if the key is missing or its value is of another type.
class Params {
public:
    Params() : given_(Value::record().raw()) {}
    explicit Params(const pvp_value& record) : given_(record) {}

    // Whether there is a value: an optional input may be absent.
    bool has(const std::string& key) const {
        const pvp_value* found = find(key, PVP_UNSET);
        return found && !View(*found).is_missing();
    }

    // A copy, as any type that has a Convert: numbers, strings, and vectors and optionals of any of them.
    template <class T>
    T get(const std::string& key) const { return view(key, Convert<T>::kind).template as<T>(); }

    template <class T>
    T get_or(const std::string& key, T fallback) const { return has(key) ? get<T>(key) : std::move(fallback); }

    int get_int(const std::string& key) const { return get<int>(key); }
    float get_float(const std::string& key) const { return get<float>(key); }
    double get_double(const std::string& key) const { return get<double>(key); }
    bool get_bool(const std::string& key) const { return get<bool>(key); }
    std::string get_string(const std::string& key) const { return get<std::string>(key); }
    IntSize get_size(const std::string& key) const { return get<IntSize>(key); }
    IntRect get_rect(const std::string& key) const { return get<IntRect>(key); }
    Detections get_detections(const std::string& key) const { return get<Detections>(key); }
    Value get_image(const std::string& key) const { return view_image(key); }
    Value get_tensor(const std::string& key) const { return view_tensor(key); }
    Value get_json(const std::string& key) const { return view(key); }

    template <class T>
    std::vector<T> get_list(const std::string& key) const { return get<std::vector<T>>(key); }

    // Views borrow what other branches of the graph may be reading. Never write to one, or keep it.
    View view_image(const std::string& key) const { return View(view(key, PVP_IMAGE).expect(PVP_IMAGE)); }
    View view_tensor(const std::string& key) const { return View(view(key, PVP_TENSOR).expect(PVP_TENSOR)); }

    View view(const std::string& key, int preferred_kind = PVP_UNSET) const {
        for (int kind : {preferred_kind, int{PVP_UNSET}})
            if (const pvp_value* found = find(key, kind)) return View(*found);
        const std::string noun = given_.raw().name ? given_.name() : "key";
        throw std::out_of_range("There is no " + noun + " \"" + key + "\"." + given_.listing());
    }

#ifdef PVP_WITH_OPENCV
    cv::Mat get_opencv_mat(const std::string& key) const { return get<cv::Mat>(key); }
    cv::Size get_opencv_size(const std::string& key) const { return get<cv::Size>(key); }
    cv::Rect get_opencv_rect(const std::string& key) const { return get<cv::Rect>(key); }
    const cv::Mat view_opencv_mat(const std::string& key) const { return detail::borrow_mat(view(key, PVP_TENSOR)); }
#endif

protected:
    Value set_ = Value::record();  // What a DataBucket has been given since. It hides an input of its name.

private:
    const pvp_value* find(const std::string& key, int kind) const {
        const pvp_value* found = set_.find(key);
        return found ? found : given_.find(key, kind);
    }

    View given_;
};

// A node's inputs, read as parameters are, and its outputs. Keys that are not declared outputs are dropped.
class DataBucket : public Params {
public:
    using Params::Params;

    void set(const std::string& key, Value value) { set_.set(key, std::move(value)); }

    void set_int(const std::string& key, int64_t value) { set(key, value); }
    void set_float(const std::string& key, double value) { set(key, value); }
    void set_double(const std::string& key, double value) { set(key, value); }
    void set_bool(const std::string& key, bool value) { set(key, value); }
    void set_string(const std::string& key, const std::string& value) { set(key, value); }
    void set_size(const std::string& key, IntSize value) { set(key, value); }
    void set_rect(const std::string& key, IntRect value) { set(key, value); }
    void set_detections(const std::string& key, const Detections& value) { set(key, value); }
    void set_image(const std::string& key, Value value) { set(key, std::move(value)); }
    void set_tensor(const std::string& key, Value value) { set(key, std::move(value)); }
    void set_json(const std::string& key, Value value) { set(key, std::move(value)); }

    template <class T>
    void set_list(const std::string& key, const std::vector<T>& values) { set(key, values); }

#ifdef PVP_WITH_OPENCV
    // Shares the pixels, as assigning a Mat does. After the call they are adopted if nothing else refers to them.
    void set_opencv_mat(const std::string& key, const cv::Mat& value) { set(key, value); }
    void set_opencv_size(const std::string& key, cv::Size value) { set(key, value); }
    void set_opencv_rect(const std::string& key, cv::Rect value) { set(key, value); }
#endif

    // No value for this item, on one output or on all that are not set.
    void skip(const std::string& key) { set(key, Value::skip()); }
    DataBucket& skip() {
        skip_rest_ = true;
        return *this;
    }

    // Moves the declared outputs into a call, for pvp to take.
    void hand_over(pvp_value& outputs) {
        for (int64_t index = 0; index < outputs.count; ++index) {
            pvp_value& output = *pvp_child(&outputs, index);
            if (pvp_value* found = pvp_find(&set_.raw(), output.name, PVP_UNSET)) {
                std::swap(output, *found);
                std::swap(output.name, found->name);
            } else if (skip_rest_) {
                output.kind = PVP_SKIP;
            } else if (set_.size() > 0) {  // Probably misspelt, which only the bucket can show.
                throw std::runtime_error("The output " + detail::in_quotes(output.name) + " was not set." +
                                         set_.listing());
            }
        }
        set_ = Value::record();
    }

private:
    bool skip_rest_ = false;
};

namespace detail {

// Copies each array that the plug-in could still change.
inline void make_exclusive(pvp_value& value) {
    if (value.release == Shared::release) value.data = static_cast<Shared*>(value.owner)->exclusive_data();
    for (int64_t index = 0; pvp_has_children(&value) && index < value.count; ++index)
        make_exclusive(*pvp_child(&value, index));
}

template <class Body>
int run_step(pvp_call* call, Body body) {
    try {
        body();
        make_exclusive(call->outputs);
        return PVP_OK;
    } catch (const std::exception& error) {
        pvp_set_string(&call->error, error.what());
    } catch (const std::string& message) {
        pvp_set_string(&call->error, message.c_str());
    } catch (const char* message) {
        pvp_set_string(&call->error, message);
    } catch (...) {
        pvp_set_string(&call->error, "It threw something that is not a std::exception.");
    }
    return PVP_FAILED;
}

using Universal = DataBucket& (*)(DataBucket&, Params&);

inline int call_function(Universal function, pvp_call* call) {
    return run_step(call, [&] {
        DataBucket data(call->inputs);
        Params params(call->params);
        DataBucket& result = function(data, params);
        if (&result == &data) data.hand_over(call->outputs);
        else DataBucket(result).hand_over(call->outputs);  // The plug-in's own bucket stays as it is.
    });
}

template <class T, class = void>
constexpr bool has_close = false;
template <class T>
constexpr bool has_close<T, std::void_t<decltype(std::declval<T&>().close())>> = true;

template <class T>
struct ClassSteps {
    static int open(pvp_call* call) {
        return run_step(call, [&] {
            [[maybe_unused]] Params params(call->params);
            if constexpr (std::is_constructible_v<T, Params&>) call->state = new T(params);
            else call->state = new T();
        });
    }

    static int process(pvp_call* call) {
        return run_step(call, [&] {
            DataBucket data(call->inputs);
            static_cast<T*>(call->state)->process(data);
            data.hand_over(call->outputs);
        });
    }

    static int close(pvp_call* call) {
        return run_step(call, [&] {
            const std::unique_ptr<T> node(static_cast<T*>(call->state));
            if constexpr (has_close<T>) {
                if constexpr (std::is_void_v<decltype(node->close())>) node->close();
                else Value(node->close()).move_to(*pvp_child(&call->outputs, 0));
            }
        });
    }
};

class Description {
public:
    Description(int mode, pvp_step open, pvp_step process, pvp_step close)
        : node_{nullptr, nullptr, nullptr, nullptr, mode, open, process, close} {}

    Description& inputs(const char* ports) { return node_.inputs = ports, *this; }
    Description& outputs(const char* ports) { return node_.outputs = ports, *this; }
    Description& params(const char* parameters) { return node_.params = parameters, *this; }
    Description& doc(const char* text) { return node_.doc = text, *this; }
    Description& parallel() { return node_.mode = PVP_PARALLEL, *this; }
    operator pvp_node() const { return node_; }

private:
    pvp_node node_;
};

}  // namespace detail

// A function that describes itself:
//     PVP_NODE(blur) = pvp::describe<blur>().inputs("origin: image").outputs("blurred: image").parallel();
template <detail::Universal function>
detail::Description describe() {
    return {PVP_ORDERED, nullptr, [](pvp_call* call) { return detail::call_function(function, call); }, nullptr};
}

// A class with an instance for each stream. It has `process(DataBucket&)`, and may have a constructor that
// takes Params& and a `close()`, whose result is the stream's summary.
template <class T>
detail::Description describe() {
    using Steps = detail::ClassSteps<T>;
    return {PVP_STATEFUL, Steps::open, Steps::process, Steps::close};
}

}  // namespace pvp

// How pvp calls a function that has no description. The function's address comes as the state.
PVP_ENTRY int pvp_call_universal(pvp_call* call) {
    return pvp::detail::call_function(reinterpret_cast<pvp::detail::Universal>(call->state), call);
}

#endif
