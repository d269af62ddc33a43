// Native nodes that do next to nothing, so that what is timed is the call.
#include <algorithm>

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

// The brightest value of every 64th, so that what is timed is getting the image here.
extern "C" pvp::DataBucket& peak(pvp::DataBucket& data, pvp::Params&) {
    const pvp::View image = data.view_image("image");
    const uint8_t* values = image.data<uint8_t>();
    uint8_t most = 0;
    for (int64_t at = 0, count = image.element_count(); at < count; at += 64) most = std::max(most, values[at]);
    data.set_int("int", most);
    return data;
}
