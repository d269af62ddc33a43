// Nodes that change, keep and reuse their Mats.
#include "type.hpp"

using namespace cv;
using namespace pvp;
using namespace std;

#define FUNCTION(name) extern "C" DataBucket& name(DataBucket& data, [[maybe_unused]] Params& params)

static void set_with_address(DataBucket& data, const Mat& mat) {
    data.set_opencv_mat("y", mat);
    data.set_int("address", reinterpret_cast<intptr_t>(mat.data));
}

FUNCTION(mat_echo) {
    set_with_address(data, data.get_opencv_mat("x"));
    return data;
}

FUNCTION(mat_view) {
    set_with_address(data, data.view_opencv_mat("x"));
    return data;
}

FUNCTION(mat_in_place) {
    Mat mat = data.get_opencv_mat("x");
    mat.setTo(Scalar::all(7));
    set_with_address(data, mat);
    return data;
}

FUNCTION(mat_reused) {
    static Mat scratch;
    data.view_opencv_mat("x").copyTo(scratch);
    set_with_address(data, scratch);
    return data;
}

FUNCTION(mat_previous) {
    static Mat previous;
    Mat current = data.get_opencv_mat("x");
    set_with_address(data, previous.empty() ? current : previous);
    previous = current;
    return data;
}

FUNCTION(mat_on_stack) {
    uchar pixels[] = {1, 2, 3, 4};
    set_with_address(data, Mat(2, 2, CV_8U, pixels));
    return data;
}

FUNCTION(mat_crop) {
    const Rect region = params.get_opencv_rect("region");
    set_with_address(data, data.get_opencv_mat("x")(region));
    return data;
}

FUNCTION(mat_empty) {
    set_with_address(data, Mat());
    return data;
}

FUNCTION(mat_twice) {
    const Mat mat = data.get_opencv_mat("x");
    data.set_list("y", vector<Mat>{mat, mat});
    return data;
}

FUNCTION(mat_filter) {
    Mat filtered;
    filter2D(data.view_opencv_mat("x"), filtered, -1, params.get_opencv_mat("kernel"));
    set_with_address(data, filtered);
    return data;
}

FUNCTION(mat_blur) {
    Mat blurred;
    const Size ksize = params.get_opencv_size("ksize");
    cv::blur(data.view_opencv_mat("x"), blurred, ksize);
    set_with_address(data, blurred);
    return data;
}
