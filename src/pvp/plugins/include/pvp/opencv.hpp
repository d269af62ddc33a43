// OpenCV's types as values. Part of type.hpp where OpenCV's headers are found.
#ifndef PVP_OPENCV_HPP
#define PVP_OPENCV_HPP

#include <opencv2/core.hpp>
#if __has_include(<opencv2/imgproc.hpp>)
#include <opencv2/imgproc.hpp>
#endif

#include "value.hpp"

namespace pvp {
namespace detail {

// A Mat over the elements of an image or tensor, with no copy.
inline cv::Mat borrow_mat(const View& view) {
    const pvp_value& raw = view.expect(view.kind() == PVP_TENSOR ? PVP_TENSOR : PVP_IMAGE);
    if (raw.dtype > PVP_FLOAT16)
        throw std::runtime_error(in_quotes(raw.name) + " holds " + dtype_name(raw.dtype) + ", which a Mat cannot.");
    std::vector<int> sizes;
    for (int64_t size : view.shape()) sizes.push_back(narrow<int>(size, raw.name));
    int channels = 1;
    if (raw.kind == PVP_IMAGE && sizes.size() == 3) {
        channels = sizes.back();
        sizes.pop_back();
    }
    if (channels < 1 || channels > CV_CN_MAX)
        throw std::runtime_error(in_quotes(raw.name) + " has " + std::to_string(channels) +
                                 " channels, which a Mat cannot.");
    if (sizes.empty()) sizes.push_back(1);
    return cv::Mat(static_cast<int>(sizes.size()), sizes.data(), CV_MAKETYPE(raw.dtype, channels), raw.data);
}

struct SharedMat final : Shared {
    // Memory that no Mat owns may be gone by the end of the call, and a region would keep all of its parent.
    explicit SharedMat(const cv::Mat& given)
        : mat(given.u && given.isContinuous() && !given.isSubmatrix() ? given : given.clone()) {}

    void* exclusive_data() override {
        if (mat.u && (CV_XADD(&mat.u->refcount, 0) > 1 || mat.u->urefcount > 0)) mat = mat.clone();
        return mat.data;
    }

    cv::Mat mat;
};

}  // namespace detail

template <> struct Convert<cv::Size> : detail::ConvertSize<cv::Size> {};
template <> struct Convert<cv::Rect> : detail::ConvertRect<cv::Rect> {};

template <>
struct Convert<cv::Mat> {
    static constexpr int kind = PVP_TENSOR;

    static cv::Mat read(View view) {
        if (!pvp_is_array(&view.raw()) || view.dtype() != PVP_INT64) return detail::borrow_mat(view).clone();
        // Whole numbers from a config or from NumPy have 64 bits, and those of a Mat at most 32.
        std::vector<int32_t> elements = view.as<std::vector<int32_t>>();
        pvp_value narrowed = view.raw();
        narrowed.dtype = PVP_INT32;
        narrowed.data = elements.data();
        return detail::borrow_mat(View(narrowed)).clone();
    }

    static Value write(const cv::Mat& mat) {
        const int axes = mat.dims == 0 && mat.empty() ? 2 : mat.dims;
        if (mat.depth() > PVP_FLOAT16 || axes + (mat.channels() > 1) > PVP_MAX_RANK)
            throw std::runtime_error("A Mat has a depth that OpenCV 4 lacks, or over 8 axes.");
        Value value = Value::of_kind(axes == 2 ? PVP_IMAGE : PVP_TENSOR);
        pvp_value& raw = value.raw();
        raw.dtype = mat.depth();
        raw.count = axes;
        for (int axis = 0; axis < mat.dims; ++axis) raw.dims[axis] = mat.size[axis];
        if (mat.channels() > 1) raw.dims[raw.count++] = mat.channels();
        auto* owner = new detail::SharedMat(mat);
        raw.data = owner->mat.data;
        raw.owner = static_cast<detail::Shared*>(owner);
        raw.release = detail::Shared::release;
        return value;
    }
};

}  // namespace pvp

#endif
