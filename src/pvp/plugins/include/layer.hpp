// All that a network's layer in C++17 includes. A layer is a class with these members:
//
//     Filter(const pvp::Params& params, const pvp::Tensors& weights);                      // optional
//     std::vector<pvp::Shape> output_shapes(const std::vector<pvp::Shape>& inputs) const;  // optional
//     std::vector<int> output_dtypes() const;                                              // optional
//     void forward(const pvp::Tensors& inputs, pvp::Outputs& outputs) const;
//
// and one line that exports it:
//
//     PVP_LAYER(Filter) = pvp::describe_layer<Filter>().params("num_output: int").inputs(1);
//
// Any of them may throw. pvp_layer.h says when each is called.
#ifndef PVP_LAYER_HPP
#define PVP_LAYER_HPP

#include "pvp_layer.h"
#include "type.hpp"

namespace pvp {

using Shape = std::vector<int64_t>;

// `tensors[i]` has shape(), element_count() and data<T>(). It throws if there is no such tensor.
using Tensors = View;

class Outputs {
public:
    explicit Outputs(pvp_value& record) : record_(record) {}

    size_t size() const { return View(record_).size(); }
    Shape shape(size_t index) const { return View(record_)[index].shape(); }

    template <class T = float>
    T* data(size_t index) { return const_cast<T*>(View(record_)[index].data<T>()); }

    // Makes an output that was declared with a size of -1.
    template <class T = float>
    T* make(size_t index, const Shape& shape) {
        View{record_}[index];  // Throws if there is none.
        Value::tensor<T>(shape).move_to(*pvp_child(&record_, static_cast<int64_t>(index)));
        return data<T>(index);
    }

private:
    pvp_value& record_;
};

namespace detail {

template <class T, class = void>
constexpr bool has_output_shapes = false;
template <class T>
constexpr bool has_output_shapes<T, std::void_t<decltype(&T::output_shapes)>> = true;

template <class T, class = void>
constexpr bool has_output_dtypes = false;
template <class T>
constexpr bool has_output_dtypes<T, std::void_t<decltype(&T::output_dtypes)>> = true;

template <class Item, class Apply>
void for_each_output(pvp_call* call, const char* method, const std::vector<Item>& items, Apply apply) {
    if (static_cast<int64_t>(items.size()) < call->outputs.count)
        throw std::length_error(std::string(method) + " gives " + std::to_string(items.size()) +
                                ", but the layer has " + std::to_string(call->outputs.count) + " outputs.");
    for (int64_t index = 0; index < call->outputs.count; ++index)
        apply(pvp_child(&call->outputs, index), items[static_cast<size_t>(index)]);
}

template <class T>
struct LayerSteps {
    static const T& self(pvp_call* call) { return *static_cast<const T*>(call->state); }

    static int init(pvp_call* call) {
        return run_step(call, [&] {
            [[maybe_unused]] Params params(call->params);
            [[maybe_unused]] Tensors weights(call->inputs);
            if constexpr (std::is_constructible_v<T, Params&, Tensors&>) call->state = new T(params, weights);
            else if constexpr (std::is_constructible_v<T, Params&>) call->state = new T(params);
            else call->state = new T();
        });
    }

    static int output_shapes(pvp_call* call) {
        return run_step(call, [&] {
            if constexpr (has_output_shapes<T>) {
                std::vector<Shape> shapes;
                for (const View& input : View(call->inputs).items())
                    shapes.push_back(input.is_missing() ? Shape{} : input.shape());
                for_each_output(call, "output_shapes", self(call).output_shapes(shapes),
                                [](pvp_value* output, const Shape& shape) {
                                    pvp_set_shape(output, static_cast<int64_t>(shape.size()), shape.data());
                                });
            }
            if constexpr (has_output_dtypes<T>)
                for_each_output(call, "output_dtypes", self(call).output_dtypes(),
                                [](pvp_value* output, int dtype) { output->dtype = dtype; });
        });
    }

    static int forward(pvp_call* call) {
        return run_step(call, [&] {
            Outputs outputs(call->outputs);
            self(call).forward(Tensors(call->inputs), outputs);
        });
    }

    static int close(pvp_call* call) {
        return run_step(call, [&] { delete &self(call); });
    }
};

class LayerDescription {
public:
    explicit LayerDescription(const pvp_layer& layer) : layer_(layer) {}

    LayerDescription& type(const char* name) { return layer_.type = name, *this; }
    LayerDescription& format(const char* name) { return layer_.format = name, *this; }
    LayerDescription& params(const char* parameters) { return layer_.params = parameters, *this; }
    LayerDescription& inputs(int count) { return layer_.input_count = count, *this; }
    operator pvp_layer() const { return layer_; }

private:
    pvp_layer layer_;
};

}  // namespace detail

template <class T>
detail::LayerDescription describe_layer() {
    using Steps = detail::LayerSteps<T>;
    return detail::LayerDescription(
        {nullptr, nullptr, nullptr, 0, Steps::init, Steps::output_shapes, Steps::forward, Steps::close});
}

}  // namespace pvp

#endif
