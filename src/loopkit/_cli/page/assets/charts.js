// Charts are plain boxes placed by percentages, so they fit any width and their text stays sharp.

const ROUND_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
const NARROWEST_PERIOD = 0.2;

function roundAbove(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((digit) => digit * power).find((round) => round >= value);
}

/** The top of a scale of counts, whose half is whole too. */
function ceiling(most) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(most || 1)));
  const tops = [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].map((digit) => Math.round(digit * power));
  return tops.find((top) => top >= most && top % 2 === 0);
}

function timeStep(least) {
  if (least < 1) return roundAbove(least);
  return ROUND_SECONDS.find((step) => step >= least) ?? 86400 * roundAbove(least / 86400);
}

function figure(title, caption, top, plots) {
  const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
  const scale =
    top &&
    el(
      "div.scale",
      [top, top / 2, 0].map((n) => el("span", compact.format(n))),
    );
  const chart = el("div.chart", { role: "img", "aria-label": `${title}: ${caption}` }, scale, plots);
  return el("figure", el("figcaption", el("h3", title), el("span", caption)), chart);
}

function plot(weight, marks, ticks) {
  const labels = ticks.map(([at, text]) => el("span", { style: { left: percent(at) } }, text));
  return el("div.plot", { style: { "flex-grow": weight } }, el("div.area", marks), el("div.ticks", labels));
}

function column(left, width, top, succeeded, failed, label) {
  const part = (status, count) => count && el(`i.${status}`, { style: { height: percent(count / top) } });
  const title = `${label}: ${number(succeeded)} succeeded, ${number(failed)} failed`;
  const style = { left: percent(left), width: percent(width) };
  return el("div.column", { title, style }, part("success", succeeded), part("failure", failed));
}

/** Lay out the periods of work side by side. `draw` gives the marks of one. */
function periodPlots(periods, draw) {
  const whole = sum(periods.map(([start, end]) => end - start));
  return periods.map(([start, end], place) => {
    const length = end - start;
    const weight = Math.max(length / whole, NARROWEST_PERIOD);
    const step = timeStep(length / (5 * weight));
    const ticks = [[0, clock(start)]];
    for (let at = step; at < 0.95 * length; at += step) {
      if ((at / length) * weight > 0.19) ticks.push([at / length, `+${duration(at)}`]);
    }
    const idle = place && `${duration(start - periods[place - 1][1])} idle`;
    return [idle && el("div.break", el("span", idle)), plot(100 * weight, draw(start, length), ticks)];
  });
}

/** Give each iteration the first lane that is free, as a worker would take it. */
function spanTimeline({ periods, spans }, reveal) {
  const freeFrom = [];
  const lanes = spans.map(([started, ended]) => {
    const free = freeFrom.findIndex((time) => time <= started);
    const lane = free < 0 ? freeFrom.length : free;
    freeFrom[lane] = ended;
    return lane;
  });
  const height = 1 / Math.max(freeFrom.length, 4);
  const above = (1 - height * freeFrom.length) / 2;
  const draw = (start, length) =>
    spans.map(([started, ended, status, row], place) => {
      if (started < start - 1e-5 || started > start + length) return null;
      const style = {
        left: percent((started - start) / length),
        width: percent((ended - started) / length),
        top: percent(above + (lanes[place] + 0.1) * height),
        height: percent(0.8 * height),
      };
      const title = `#${placeOf(row)} ${asText(row.item)}\n${STATUSES[status].word} ${duration(ended - started)}`;
      return el(`i.span.${status}`, { key: row.path, title, style, on: { click: () => reveal(row.path) } });
    });
  const caption = `a bar for each item, ${freeFrom.length > 1 ? `up to ${freeFrom.length}` : "one"} at a time`;
  return figure("Timeline", caption, 0, periodPlots(periods, draw));
}

function sliceTimeline({ periods, slices, width }) {
  const top = ceiling(Math.max(0, ...slices.map(([, succeeded, failed]) => succeeded + failed)));
  const draw = (start, length) =>
    slices
      .filter(([time]) => time + width / 2 > start && time + width / 2 < start + length)
      .map(([time, ...counts]) => column((time - start) / length, width / length, top, ...counts, clock(time)));
  return figure("Timeline", `items finished in each ${duration(width)}`, top, periodPlots(periods, draw));
}

function timeline(data, reveal) {
  return data.spans ? spanTimeline(data, reveal) : sliceTimeline(data);
}

/** Round durations between two others, few enough to stay apart. */
function durationTicks(low, high) {
  const powers = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1];
  const fine = [...powers.flatMap((power) => [power, 2 * power, 5 * power]), ...ROUND_SECONDS];
  const coarse = [...powers, 1, 10, 60, 600, 3600, 86400];
  const at = (seconds) => Math.log(seconds / low) / Math.log(high / low);
  const ticks = [];
  for (const seconds of high / low > 300 ? coarse : fine) {
    const isClear = at(seconds) > (ticks.length ? ticks.at(-1)[0] + 0.17 : 0.03);
    if (isClear && at(seconds) < 0.96) ticks.push([at(seconds), duration(seconds)]);
  }
  if (ticks.length > 1) return ticks;
  const even = [0.125, 0.5, 0.875].map((share) => [share, duration(low * (high / low) ** share)]);
  return new Set(even.map(([, text]) => text)).size === even.length ? even : [even[1]];
}

function histogram({ bins, median, p95, longest }) {
  const top = ceiling(Math.max(...bins.map(([, , succeeded, failed]) => succeeded + failed)));
  const columns = bins.map(([low, high, ...counts], place) =>
    column(place / bins.length, 1 / bins.length, top, ...counts, `${duration(low)} to ${duration(high)}`),
  );
  const caption = `median ${duration(median)} · p95 ${duration(p95)} · longest ${duration(longest)}`;
  return figure("Durations", caption, top, plot(1, columns, durationTicks(bins[0][0], bins.at(-1)[1])));
}
