#include "rig.hpp"

#include <csignal>
#include <dirent.h>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utility>

namespace suite {
namespace {

const char *host() { return std::getenv("DLFERRY_TEST_HOST"); }

std::vector<const dlf_tensor *> structs_of(const Operands &operands) {
  std::vector<const dlf_tensor *> structs;
  for (const Operand &operand : operands)
    structs.push_back(operand.get());
  return structs;
}

} // namespace

Listener listen(const dlf_ucx_limits &limits) {
  dlf_ucx_listener *listener = nullptr;
  must(dlf_ucx_listen(host(), 0, token, &limits, &listener));
  return Listener(listener);
}

Connection accept(const Listener &listener) {
  dlf_ucx_connection *connection = nullptr;
  must(dlf_ucx_accept(listener.get(), patiently, &connection));
  return Connection(connection);
}

Connection connect(const Listener &listener) {
  dlf_ucx_connection *connection = nullptr;
  must(dlf_ucx_connect(host(), dlf_ucx_listener_port(listener.get()), token, &patient, patiently, &connection));
  return Connection(connection);
}

Outcome send(const Connection &connection, const Operand &src, int64_t timeout) {
  return outcome(dlf_ucx_send(connection.get(), src.get(), nullptr, timeout));
}

Outcome receive(const Connection &connection, const Operand &dst, int64_t timeout) {
  return outcome(dlf_ucx_receive_into(connection.get(), dst.get(), nullptr, timeout));
}

Outcome send_batch(const Connection &connection, const Operands &src, const dlf_options &options, dlf_event **done,
                   int64_t timeout) {
  return outcome(dlf_ucx_send_batch(connection.get(), src.size(), structs_of(src).data(), &options, timeout, done));
}

Outcome receive_batch(const Connection &connection, const Operands &dst, const dlf_options &options, dlf_event **done,
                      int64_t timeout) {
  return outcome(
      dlf_ucx_receive_batch_into(connection.get(), dst.size(), structs_of(dst).data(), &options, timeout, done));
}

Operands fragments(int64_t count, int64_t bytes_each) {
  const Operand whole(Memory::pageable, dense(dtype("uint8"), {count * bytes_each}));
  Layout layout = whole.layout();
  layout.shape = {bytes_each};
  Operands views;
  for (int64_t i = 0; i < count; i++, layout.origin += bytes_each)
    views.push_back(whole.view(layout));
  return views;
}

Outcome try_connect(int32_t port, const char *shown_token, int64_t timeout) {
  auto *connection = stale<dlf_ucx_connection>();
  const Outcome result = outcome(dlf_ucx_connect(nullptr, port, shown_token, &patient, timeout, &connection));
  dlf_ucx_connection_release(connection);
  return result;
}

Outcome try_accept(const Listener &listener, int64_t timeout) {
  auto *connection = stale<dlf_ucx_connection>();
  const Outcome result = outcome(dlf_ucx_accept(listener.get(), timeout, &connection));
  dlf_ucx_connection_release(connection);
  return result;
}

Meanwhile::Meanwhile(std::function<Outcome()> call)
    : thread_([this, call = std::move(call)] {
        try {
          outcome_ = call();
        } catch (const std::exception &error) {
          outcome_ = {-1, error.what()};
        }
      }) {}

Meanwhile::~Meanwhile() { result(); }

Outcome Meanwhile::result() {
  if (thread_.joinable())
    thread_.join();
  return outcome_;
}

Pair::Pair(const Listener &listener) {
  Meanwhile connecting([&] { return connected = connect(listener), success; });
  accepted = accept(listener);
  if (const Outcome result = connecting.result(); result.code)
    throw std::runtime_error(result.message);
}

std::string try_out(const Connection &from, const Connection &to) {
  const Transfer transfer{{Memory::pageable, dense(dtype("int32"), {5, 7})},
                          {Memory::pageable, strided(dtype("int16"), {5, 7}, {1, 5})}};
  const Expected expected(transfer);
  Meanwhile sending([&] { return send(from, transfer.src); });
  const std::string errors = receive(to, transfer.dst).message;
  return errors + sending.result().message + expected.mismatch();
}

Transfer random_transfer(Generator &random, Memory to, Memory from, int64_t limit) {
  const bool indexed = random.one_in(3), scaled = random.one_in(3);
  const Shape shape = random.shape(limit, indexed);
  Transfer transfer = random.transfer(to, from, shape, scaled, indexed);
  if (indexed && transfer.dst->ndim > 0 && transfer.src->ndim > 0) {
    const std::vector<int32_t> written = random.permutation(shape[0]);
    Values read(shape[0]);
    for (long double &entry : read)
      entry = random.between(0, shape[0] - 1);
    transfer.src_index.emplace(Memory::pageable, dense(dtype("int32"), {shape[0]}), read);
    transfer.dst_index.emplace(Memory::pageable, dense(dtype("int64"), {shape[0]}),
                               Values(written.begin(), written.end()));
  }
  if (scaled)
    random.add_factors(transfer, shape, {Memory::pageable});
  return transfer;
}

std::pair<dlf_options, dlf_options> shared_out(Generator &random, const Transfer &transfer) {
  dlf_options all = transfer.options(), rest = default_options;
  all.src_index = all.dst_index = nullptr;
  rest.flags = all.flags;
  std::pair halves{rest, all};
  if (random.one_in(2)) {
    all.dtype = transfer.dst.layout().dtype;
    halves = {all, rest};
  }
  halves.first.src_index = transfer.src_index ? transfer.src_index->get() : nullptr;
  halves.second.dst_index = transfer.dst_index ? transfer.dst_index->get() : nullptr;
  return halves;
}

Peer::Peer(const Listener &listener, const char *role) {
  const std::string port = std::to_string(dlf_ucx_listener_port(listener.get()));
  std::vector<const char *> words{std::getenv("DLFERRY_TEST_PEER"), role, port.c_str(), host(), nullptr};
  if (const char *space = std::getenv("DLFERRY_TEST_PEER_NAMESPACE"))
    words.insert(words.begin(), {"ip", "netns", "exec", space, "unshare", "--ipc"});
  if (!words[0] || posix_spawnp(&process_, words[0], nullptr, nullptr, const_cast<char **>(words.data()), environ))
    throw std::runtime_error("cannot start the program that DLFERRY_TEST_PEER names");
}

Peer::~Peer() {
  if (process_) {
    kill(process_, SIGKILL);
    wait();
  }
}

int Peer::wait() {
  int status = 0;
  waitpid(std::exchange(process_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void Peer::wait_until_stopped() const {
  int status = 0;
  if (waitpid(process_, &status, WUNTRACED) != process_ || !WIFSTOPPED(status))
    throw std::runtime_error("the peer ended instead of stopping");
}

void Peer::resume() const { kill(process_, SIGCONT); }

Setting::Setting(const char *name, const char *value) : name_(name) {
  if (const char *before = std::getenv(name))
    before_ = before;
  setenv(name, value, 1);
}

Setting::~Setting() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

std::string holdings() {
  int descriptors = 0, shared = 0;
  DIR *folder = opendir("/proc/self/fd");
  while (readdir(folder))
    descriptors++;
  closedir(folder);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    shared += line.find(" rw-s ") != std::string::npos;
  return std::to_string(descriptors) + " descriptors, " + std::to_string(shared) + " shared mappings";
}

int64_t status_kib(const char *field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  status >> word;
  return std::stoll(word);
}

Bytes from_hex(std::string_view hex) {
  std::string digits(hex);
  std::erase(digits, ' ');
  Bytes bytes;
  for (size_t i = 0; i < digits.size(); i += 2)
    bytes.push_back(std::stoi(digits.substr(i, 2), nullptr, 16));
  return bytes;
}

} // namespace suite
