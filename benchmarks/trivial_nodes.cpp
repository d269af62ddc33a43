// Native nodes that do next to nothing, so that what is timed is the call.
#include "type.hpp"

extern "C" pvp::DataBucket& increment(pvp::DataBucket& data, pvp::Params&) {
    data.set_int("x", data.get_int("x") + 1);
    return data;
}

extern "C" pvp::DataBucket& increment_pixel(pvp::DataBucket& data, pvp::Params&) {
    pvp::Value image = data.get_image("x");
    ++*image.data<int32_t>();
    data.set_image("x", std::move(image));
    return data;
}
