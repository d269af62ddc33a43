// Things found in an image, as columns. Part of type.hpp.
#ifndef PVP_DETECTIONS_HPP
#define PVP_DETECTIONS_HPP

#include <algorithm>
#include <array>

#include "value.hpp"

namespace pvp {

// "xyxy" is always there. "score", "label", "keypoints", "track_id" and columns of any other name may be.
class Detections {
public:
    using Box = std::array<float, 4>;  // Left, top, right and bottom, in source pixels.

    explicit Detections(const std::vector<Box>& boxes = {}) : columns_(Value::of_kind(PVP_DETECTIONS)) {
        set_boxes(boxes);
    }
    explicit Detections(const View& view) : columns_(View(view.expect(PVP_DETECTIONS))) {}

    size_t size() const { return columns_["xyxy"].element_count() / 4; }
    bool has(const std::string& name) const { return columns_.has(name); }
    const Value& columns() const { return columns_; }

    std::vector<Box> boxes() const {
        const std::vector<float> corners = column<float>("xyxy");
        std::vector<Box> all(size());
        for (size_t row = 0; row < all.size(); ++row) std::copy_n(&corners[4 * row], 4, all[row].begin());
        return all;
    }

    void set_boxes(const std::vector<Box>& boxes) {
        Value xyxy = Value::tensor<float>({static_cast<int64_t>(boxes.size()), 4});
        for (size_t row = 0; row < boxes.size(); ++row)
            std::copy_n(boxes[row].begin(), 4, xyxy.data<float>() + 4 * row);
        columns_.set("xyxy", std::move(xyxy));
    }

    // A copy of a column, flattened if its cells are arrays.
    template <class T>
    std::vector<T> column(const std::string& name) const { return columns_[name].as<std::vector<T>>(); }

    // A tensor or list with one row for each detection.
    void set_column(const std::string& name, Value cells) { columns_.set(name, std::move(cells)); }

    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
    void set_column(const std::string& name, const std::vector<T>& cells) {
        Value tensor = Value::tensor<T>({static_cast<int64_t>(cells.size())});
        std::copy(cells.begin(), cells.end(), tensor.data<T>());
        columns_.set(name, std::move(tensor));
    }

    // These rows of every column, those that this plug-in has never heard of included.
    Detections select(const std::vector<size_t>& rows) const {
        Detections chosen;
        for (const View& cells : columns_.items()) chosen.columns_.set(cells.name(), select_rows(cells, rows));
        return chosen;
    }

private:
    static Value select_rows(const View& cells, const std::vector<size_t>& rows) {
        if (cells.kind() == PVP_LIST) {
            Value chosen = Value::list();
            for (size_t row : rows) chosen.push(cells[row]);
            return chosen;
        }
        std::vector<int64_t> shape = cells.shape();
        const auto length = static_cast<size_t>(std::exchange(shape.at(0), static_cast<int64_t>(rows.size())));
        Value chosen = Value::array(PVP_TENSOR, cells.dtype(), shape);
        auto* to = static_cast<char*>(chosen.raw().data);
        for (size_t row : rows) {
            if (row >= length) throw std::out_of_range("There is no detection " + std::to_string(row) + ".");
            const size_t bytes = cells.element_count() / length * pvp_dtype_size(cells.dtype());
            to = std::copy_n(static_cast<const char*>(cells.raw().data) + row * bytes, bytes, to);
        }
        return chosen;
    }

    Value columns_;
};

template <>
struct Convert<Detections> {
    static constexpr int kind = PVP_DETECTIONS;
    static Detections read(View view) { return Detections(view); }
    static Value write(const Detections& found) { return found.columns(); }
};

}  // namespace pvp

#endif
