#include "launcher/cli/output_flags.h"

#include <algorithm>

#include "launcher/cli/torchrun_flags.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

uint32_t parse_local_rank(const Given& given, std::string_view text) {
  return parse_whole(given.origin + ": a local rank", text, 0, kMaxSlots - 1);
}

StreamSet read_streams(const Given* given) {
  StreamSet streams;
  if (given == nullptr) return streams;
  const auto parse_mask = [&](std::string_view text) {
    return parse_whole(given->origin + " (1 for stdout, 2 for stderr, 3 for both)", text, 0, 3);
  };
  if (given->value.find(':') == std::string::npos) return {.of_all = parse_mask(given->value)};
  for (const std::string_view item : fields_of(given->value, ',')) {
    const std::vector<std::string_view> halves = fields_of(item, ':');
    if (halves.size() != 2)
      refuse(given->origin, ": ", in_quotes(item), " is not LOCAL_RANK:STREAMS; write the list like 0:1,1:3");
    streams.by_local_rank[parse_local_rank(*given, halves[0])] = parse_mask(halves[1]);
  }
  return streams;
}

std::set<uint32_t> read_shown_ranks(const Given* given, const std::vector<Host>& hosts, Notes& notes) {
  std::set<uint32_t> ranks;
  if (given == nullptr || given->value.empty()) return ranks;
  for (const std::string_view item : fields_of(given->value, ','))
    ranks.insert(parse_local_rank(*given, item));
  const auto may_have_one = [&](const Host& host) {
    return *ranks.begin() < std::max(host.slots, host.gpu_slots);
  };
  if (!hosts.empty() && std::ranges::none_of(hosts, may_have_one))
    notes.push_back(given->origin + " hides all output: no host has any of those local ranks");
  return ranks;
}

void check_streams_have_files(const Arguments& arguments, const StreamFilter& filter, Notes& notes) {
  if (filter.redirects_any()) {
    refuse(arguments.find("--redirects")->origin,
           " needs a place for the files; add --log-dir DIR, or --log-dir /dev/null to discard them");
  }
  if (filter.teed.of_all != 0 || !filter.teed.by_local_rank.empty())
    notes.push_back(arguments.find("--tee")->origin + " writes no files without --log-dir");
}

}  // namespace

FlagGroup output_flags() {
  return {"Output",
          {{"--output-filename", "DIR", "Also write each rank's output to DIR/rank.N/stdout and stderr"},
           {"-prefix-timestamp --prefix-output-with-timestamp", "", "Put the time before each line"},
           newer({"--no-tags", "", "Leave out the [RANK]<stdout>: before each line", kTagsKey}),
           {"--result-file", "FILE", "Write how the job ended as JSON"},
           {"--metrics-port", "[ADDRESS:]PORT", "Serve metrics for Prometheus (default address: 127.0.0.1)"},
           {"--verbose", "", "Log the launcher's steps"}}};
}

OutputOptions read_output(const Arguments& arguments, const std::vector<Host>& hosts, Notes& notes) {
  OutputOptions output{
      .directory = arguments.text("--output-filename"),
      .timestamps = arguments.has("--prefix-output-with-timestamp"),
      .filter = {.local_ranks = read_shown_ranks(arguments.find("--local-ranks-filter"), hosts, notes),
                 .redirected = read_streams(arguments.find("--redirects")),
                 .teed = read_streams(arguments.find("--tee"))}};
  if (const Given* tags = arguments.find(kTagsKey))
    output.tag_template = tags->origin == "--no-tags" ? "" : arguments.text(kTagsKey);
  if (arguments.has("--role")) output.role = arguments.text("--role");
  if (output.directory.empty()) check_streams_have_files(arguments, output.filter, notes);
  if (output.directory == "/dev/null" && arguments.find("--output-filename")->origin != "--output-filename")
    output.directory.clear();
  return output;
}

}  // namespace roundel::launcher
