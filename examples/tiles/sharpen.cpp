// Five times each 16-bit value, less its four neighbours. At the border, a pixel is its own neighbour.
#include <algorithm>

#include "type.hpp"

static pvp::DataBucket& process(pvp::DataBucket& data, pvp::Params&) {
    const pvp::View image = data.view_image("image");
    const auto shape = image.shape();
    const int64_t height = shape[0], width = image.element_count() / height, step = width / shape[1];
    const uint16_t* pixels = image.data<uint16_t>();

    pvp::Value sharp = pvp::Value::image<uint16_t>(shape);
    uint16_t* out = sharp.data<uint16_t>();
    for (int64_t y = 0; y < height; y++) {
        const uint16_t* row = pixels + y * width;
        const uint16_t* above = y > 0 ? row - width : row;
        const uint16_t* below = y + 1 < height ? row + width : row;
        for (int64_t x = 0; x < width; x++) {
            const int beside = row[x >= step ? x - step : x] + row[x + step < width ? x + step : x];
            *out++ = std::clamp(5 * row[x] - beside - above[x] - below[x], 0, 65535);
        }
    }
    data.set_image("image", std::move(sharp));
    return data;
}

PVP_NODE(sharpen) = pvp::describe<process>().inputs("image: image").outputs("image: image").parallel();
