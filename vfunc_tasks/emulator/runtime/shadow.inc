// For the race detector: the latest accesses to each word of memory that a launch has touched.
namespace vfemu {
namespace {

using Time = uint32_t;

struct Access {
  // `repeat` is a write that left the value as it was; `strong` is atomic or volatile; `copying` is an
  // asynchronous copy that has not been waited for.
  enum Kind : unsigned { read, write, repeat, strong, copying };
  Time time;        // 0 if there was none
  uint32_t thread;  // its rank in the grid
  int offset : 29;  // of the instruction, from `origin`
  Kind kind : 3;

  static uintptr_t origin() { return reinterpret_cast<uintptr_t>(&origin); }
  uintptr_t code() const { return origin() + offset; }
};

struct Cell {
  Access write, others[2];
};

class Shadow {
 public:
  static constexpr size_t PAGE = 1024, MAX_BYTES = 256 << 20;

  // A cell stands for a word until part of one is accessed, and from then on, in that page, for a byte.
  struct Page {
    unsigned shift = 2;
    std::vector<Cell> cells;
    Cell& at(uintptr_t address) { return cells[address % PAGE >> shift]; }
  };

  Page& page(uintptr_t address, bool by_byte) {
    uintptr_t number = address / PAGE;
    Recent& recent = recent_[(number ^ number >> 8 ^ number >> 16) % 256];
    if (recent.number != number || (by_byte && recent.page->shift)) recent = {number, fetch(number, by_byte)};
    return *recent.page;
  }

 private:
  Page* fetch(uintptr_t number, bool by_byte) {
    if (bytes_ > MAX_BYTES) *this = {};  // forgetting can hide a race, but never invents one
    Page& page = pages_[number];
    bytes_ -= page.cells.size() * sizeof(Cell);
    if (page.cells.empty()) page.cells.resize(PAGE / 4);
    if (by_byte && page.shift) {
      std::vector<Cell> bytes(PAGE);
      for (size_t i = 0; i < PAGE; ++i) bytes[i] = page.cells[i / 4];
      page = {0, std::move(bytes)};
    }
    bytes_ += page.cells.size() * sizeof(Cell);
    return &page;
  }

  struct Recent { uintptr_t number; Page* page; } recent_[256] = {};
  std::unordered_map<uintptr_t, Page> pages_;
  size_t bytes_ = 0;
};

}  // namespace
}  // namespace vfemu
