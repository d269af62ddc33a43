// Values of any type, and their conversion to and from C++ types. Part of type.hpp.
#ifndef PVP_VALUE_HPP
#define PVP_VALUE_HPP

#include <initializer_list>
#include <limits>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "../pvp.h"

namespace pvp {

// Not Size and Rect, which would clash in a file that uses the namespaces of both pvp and OpenCV.
struct IntSize { int width, height; };
struct IntRect { int x, y, width, height; };

// Specialise this to get and set a type of your own: a `kind`, `T read(View)` and `Value write(const T&)`.
template <class T, class = void>
struct Convert;

namespace detail {

inline std::string in_quotes(const char* name) { return name ? '"' + std::string(name) + '"' : "A value"; }

template <class T>
T* allocated(T* pointer) {
    if (!pointer) throw std::bad_alloc();
    return pointer;
}

template <class T>
constexpr int dtype_of() {
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "the elements of an array are numbers");
    constexpr bool sign = std::is_signed_v<T>;
    if (std::is_same_v<T, bool>) return PVP_BOOL8;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? PVP_FLOAT32 : PVP_FLOAT64;
    if (sizeof(T) == 1) return sign ? PVP_INT8 : PVP_UINT8;
    if (sizeof(T) == 2) return sign ? PVP_INT16 : PVP_UINT16;
    if (sizeof(T) == 4) return sign ? PVP_INT32 : PVP_UINT32;
    return sign ? PVP_INT64 : PVP_UINT64;
}

inline std::string dtype_name(int dtype) {
    const char* const names[] = {"uint8",   "int8",    "uint16", "int16", "int32",  "float32",
                                 "float64", "float16", "bool",   "int64", "uint32", "uint64"};
    return names[dtype];
}

// An integer as another integer type, if it is in range.
template <class To, class From>
To narrow(From number, const char* name) {
    const To result = static_cast<To>(number);
    if (static_cast<From>(result) != number || (result > To{}) != (number > From{}))
        throw std::out_of_range(in_quotes(name) + " is " + std::to_string(number) + ", which does not fit " +
                                dtype_name(dtype_of<To>()) + ".");
    return result;
}

// The owner of elements that the plug-in may still refer to, such as those of a cv::Mat.
struct Shared {
    virtual ~Shared() = default;
    virtual void* exclusive_data() = 0;  // Copies them, unless this is their only holder.
    static void release(void* owner) { delete static_cast<Shared*>(owner); }
};

}  // namespace detail

// A borrowed value of any type. One from a DataBucket lasts for the call, or until its key is set.
class View {
public:
    explicit View(const pvp_value& raw) : raw_(raw) {}

    int kind() const { return raw_.kind; }
    bool is_missing() const { return kind() == PVP_NULL || kind() == PVP_SKIP; }
    std::string name() const { return raw_.name ? raw_.name : ""; }
    const pvp_value& raw() const { return raw_; }

    template <class T>
    T as() const { return Convert<T>::read(*this); }

    const pvp_value& expect(int wanted) const {
        if (!pvp_fits(&raw_, wanted))
            throw std::runtime_error(detail::in_quotes(raw_.name) + " is " + pvp_kind_name(kind()) +
                                     ", but is read as " + pvp_kind_name(wanted) + ".");
        return raw_;
    }

    // Lists and records.

    size_t size() const { return static_cast<size_t>(pvp_has_children(&raw_) ? raw_.count : expect(PVP_LIST).count); }

    View operator[](size_t index) const {
        if (index >= size())
            throw std::out_of_range(detail::in_quotes(raw_.name) + " has no item " + std::to_string(index) + ".");
        View item(*pvp_child(&raw_, static_cast<int64_t>(index)));
        if (!item.raw_.name) item.raw_.name = raw_.name;  // For messages.
        return item;
    }

    View operator[](const std::string& key) const {
        if (const pvp_value* found = find(key)) return View(*found);
        throw std::out_of_range(detail::in_quotes(raw_.name) + " has no \"" + key + "\"." + listing());
    }

    bool has(const std::string& key) const { return find(key) != nullptr; }

    const pvp_value* find(const std::string& key, int wanted = PVP_UNSET) const {
        return pvp_find(kind() == PVP_DETECTIONS ? &raw_ : &expect(PVP_RECORD), key.c_str(), wanted);
    }

    std::vector<View> items() const {
        std::vector<View> all;
        for (size_t index = 0; index < size(); ++index) all.push_back((*this)[index]);
        return all;
    }

    // A sentence with a record's keys, to end a message with.
    std::string listing() const {
        std::string keys, previous;
        for (const View& item : items()) {
            if (item.name() != previous) keys += (keys.empty() ? "\"" : ", \"") + item.name() + '"';
            previous = item.name();
        }
        return keys.empty() ? " There are none." : " There are: " + keys + ".";
    }

    // Images and tensors.

    int dtype() const { return expect(PVP_TENSOR).dtype; }
    size_t element_count() const { return pvp_element_count(&expect(PVP_TENSOR)); }
    std::vector<int64_t> shape() const { return {raw_.dims, raw_.dims + expect(PVP_TENSOR).count}; }

    template <class T>
    const T* data() const {
        if (dtype() != detail::dtype_of<T>())
            throw std::runtime_error(detail::in_quotes(raw_.name) + " holds " + detail::dtype_name(dtype()) +
                                     ", but is read as " + detail::dtype_name(detail::dtype_of<T>()) + ".");
        return static_cast<const T*>(raw_.data);
    }

protected:
    pvp_value raw_;
};

// A value that the plug-in owns, and may change or keep. Copying it copies its contents; moving it does not.
class Value : public View {
public:
    Value() : View(pvp_value{}) { raw_.kind = PVP_NULL; }
    Value(const View& other) : Value() { detail::allocated(pvp_copy(&raw_, &other.raw())); }
    Value(const Value& other) : Value(static_cast<const View&>(other)) {}
    Value(Value&& other) noexcept : Value() { std::swap(raw_, other.raw_); }
    Value(const char* text);
    template <class T, class = decltype(Convert<T>::write(std::declval<const T&>()))>
    Value(const T& content) : Value(Convert<T>::write(content)) {}
    ~Value() { pvp_clear(&raw_); }

    Value& operator=(Value other) noexcept {
        std::swap(raw_, other.raw_);
        return *this;
    }

    static Value of_kind(int kind) {
        Value value;
        value.raw_.kind = kind;
        return value;
    }

    static Value skip() { return of_kind(PVP_SKIP); }

    static Value list(std::initializer_list<Value> items = {}) {
        Value value = of_kind(PVP_LIST);
        for (const Value& item : items) value.push(item);
        return value;
    }

    static Value record(std::initializer_list<std::pair<std::string, Value>> fields = {}) {
        Value value = of_kind(PVP_RECORD);
        for (const auto& field : fields) value.set(field.first, field.second);
        return value;
    }

    // JSON that some other library has written.
    static Value json_text(const std::string& text) {
        Value value;
        detail::allocated(pvp_set_text(&value.raw_, PVP_JSON_TEXT, text.data(), text.size()));
        return value;
    }

    // Arrays start as zeros.
    static Value array(int kind, int dtype, const std::vector<int64_t>& shape) {
        Value value;
        if (!pvp_set_array(&value.raw_, kind, dtype, static_cast<int64_t>(shape.size()), shape.data()))
            throw std::length_error("An array has a negative size, over 8 axes, or more elements than fit memory.");
        return value;
    }

    template <class T = float>
    static Value tensor(const std::vector<int64_t>& shape) { return array(PVP_TENSOR, detail::dtype_of<T>(), shape); }

    template <class T = uint8_t>
    static Value image(const std::vector<int64_t>& shape) { return array(PVP_IMAGE, detail::dtype_of<T>(), shape); }

    void push(Value item) {
        expect(PVP_LIST);
        item.move_to(*detail::allocated(pvp_append(&raw_, nullptr)));
    }

    void set(const std::string& key, Value item) {
        auto* slot = const_cast<pvp_value*>(find(key));
        item.move_to(slot ? *slot : *detail::allocated(pvp_append(&raw_, key.c_str())));
    }

    using View::data;
    template <class T>
    T* data() { return const_cast<T*>(View::data<T>()); }

    using View::raw;
    pvp_value& raw() { return raw_; }

    void move_to(pvp_value& slot) noexcept {
        std::swap(raw_, slot);
        std::swap(raw_.name, slot.name);
    }
};

template <>
struct Convert<Value> {
    static constexpr int kind = PVP_UNSET;
    static Value read(View view) { return view; }
};

template <class T>
struct Convert<T, std::enable_if_t<std::is_arithmetic_v<T>>> {
    static constexpr int kind = std::is_same_v<T, bool> ? PVP_BOOL : std::is_integral_v<T> ? PVP_INT : PVP_FLOAT;

    static T read(View view) {
        const pvp_value& raw = view.expect(kind);
        if constexpr (kind == PVP_BOOL) return raw.integer != 0;
        else if constexpr (kind == PVP_INT) return detail::narrow<T>(raw.integer, raw.name);
        else return static_cast<T>(raw.real);
    }

    static Value write(T number) {
        Value value;
        if constexpr (kind == PVP_BOOL) pvp_set_bool(&value.raw(), number);
        else if constexpr (kind == PVP_INT) pvp_set_int(&value.raw(), detail::narrow<int64_t>(number, nullptr));
        else pvp_set_float(&value.raw(), static_cast<double>(number));
        return value;
    }
};

template <>
struct Convert<std::string> {
    static constexpr int kind = PVP_STRING;

    static std::string read(View view) {
        const pvp_value& raw = view.expect(kind);
        return {static_cast<const char*>(raw.data), static_cast<size_t>(raw.count)};
    }

    static Value write(const std::string& text) {
        Value value;
        detail::allocated(pvp_set_text(&value.raw(), kind, text.data(), text.size()));
        return value;
    }
};

inline Value::Value(const char* text) : Value(std::string(text)) {}

namespace detail {

inline int dim(const View& view, int kind, int index) {
    return narrow<int>(view.expect(kind).dims[index], view.raw().name);
}

template <class T>
struct ConvertSize {
    static constexpr int kind = PVP_SIZE;
    static T read(View view) { return {dim(view, kind, 0), dim(view, kind, 1)}; }
    static Value write(const T& size) {
        Value value;
        pvp_set_size(&value.raw(), size.width, size.height);
        return value;
    }
};

template <class T>
struct ConvertRect {
    static constexpr int kind = PVP_RECT;
    static T read(View view) { return {dim(view, kind, 0), dim(view, kind, 1), dim(view, kind, 2), dim(view, kind, 3)}; }
    static Value write(const T& rect) {
        Value value;
        pvp_set_rect(&value.raw(), rect.x, rect.y, rect.width, rect.height);
        return value;
    }
};

// An array's elements as another type, under the rules for single numbers.
template <class To, class From, class... Others>
std::vector<To> elements(const View& array) {
    if constexpr (sizeof...(Others) > 0)
        if (array.dtype() != dtype_of<From>()) return elements<To, Others...>(array);
    const From* source = array.data<From>();
    std::vector<To> result(array.element_count());
    for (size_t index = 0; index < result.size(); ++index) {
        Value number(source[index]);
        number.raw().name = array.raw().name;
        result[index] = number.as<To>();
    }
    return result;
}

}  // namespace detail

template <> struct Convert<IntSize> : detail::ConvertSize<IntSize> {};
template <> struct Convert<IntRect> : detail::ConvertRect<IntRect> {};

// A skip in a list, or an absent input.
template <class T>
struct Convert<std::optional<T>> {
    static constexpr int kind = Convert<T>::kind;
    static std::optional<T> read(View view) {
        return view.is_missing() ? std::nullopt : std::optional<T>(view.as<T>());
    }
    static Value write(const std::optional<T>& content) { return content ? Value(*content) : Value::skip(); }
};

// A list. Numbers can also be read from an image or tensor, in row-major order.
template <class T>
struct Convert<std::vector<T>> {
    static constexpr int kind = PVP_LIST;

    static std::vector<T> read(View view) {
        if constexpr (std::is_arithmetic_v<T>)
            if (pvp_is_array(&view.raw()))
                return detail::elements<T, double, uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t,
                                        int64_t, bool, float>(view);
        view.expect(kind);
        std::vector<T> items;
        for (size_t index = 0; index < view.size(); ++index) items.push_back(view[index].as<T>());
        return items;
    }

    static Value write(const std::vector<T>& items) {
        Value list = Value::list();
        for (const T& item : items) list.push(item);
        return list;
    }
};

}  // namespace pvp

#endif
