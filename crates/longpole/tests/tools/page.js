// usage: node page.js SCENARIO URL
// Compares the page with what the command line has written into the current folder.
"use strict";
const assert = require("node:assert/strict");
const { existsSync, readFileSync } = require("node:fs");
const { settle, withPage } = require("./browser.js");

const [scenario, url] = process.argv.slice(2);
const isFile = url.startsWith("file:");
const json = (name) => JSON.parse(readFileSync(`${name}.json`, "utf8"));
const texts = (rows, ...keys) => rows.map((row) => keys.map((key) => (row[key] == null ? null : String(row[key]))));
const stated = (page, key) => new URLSearchParams(new URL(page.url()).hash.slice(1)).get(key);
const figure = async (page, title) => Number(await page.getAttribute(`[data-figure="${title}"] b`, "data-value"));
const pixels = (page) => page.$eval("canvas", (canvas) => canvas.toDataURL());

async function open(page, state) {
  await page.goto("about:blank");
  await page.goto(`${url}#${new URLSearchParams(state)}`);
  await settle(page);
}

async function act(page, action) {
  await action;
  await settle(page);
}

/** Every row of a table, by its columns' titles: the values, or with `asShown` the words. */
function readTable(page, id, asShown = false) {
  const read = (holder, asShown) => {
    while (holder.lastChild.hidden === false && holder.lastChild.tagName === "BUTTON") holder.lastChild.click();
    const titles = [...holder.querySelectorAll("th")].map((it) => it.textContent);
    const cells = (row) => [...row.cells].map((it, at) => [titles[at], asShown ? it.textContent : it.dataset.value]);
    return [...holder.querySelectorAll("tbody tr")].map((row) => Object.fromEntries(cells(row)));
  };
  return page.$eval(`[data-table="${id}"]`, read, asShown);
}

async function overview(page) {
  const [report, path] = [json("report"), json("path")];
  await open(page, {});
  assert.equal(await figure(page, "Elapsed"), report.elapsed_ns);
  assert.equal(
    await figure(page, "Spans"),
    report.domains.reduce((sum, it) => sum + it.calls, 0),
  );
  assert.deepEqual(
    texts(await readTable(page, "wins"), "name", "win at 2×", "at most"),
    texts(path.candidates, "name", "win_ns", "most_win_ns"),
  );
  assert.deepEqual(
    texts(await readTable(page, "entries"), "name", "on path"),
    texts(
      path.entries.filter((it) => it.on_path_ns),
      "name",
      "on_path_ns",
    ),
  );
  assert.deepEqual(
    texts(await readTable(page, "classes"), "class", "on path"),
    texts(path.classes, "class", "on_path_ns"),
  );
  if (report.gpus.length > 0)
    assert.deepEqual(texts(await readTable(page, "gpus"), "busy"), texts(report.gpus, "busy_ns"));
  if (report.memory.length > 0)
    assert.equal(await figure(page, "Peak memory"), Math.max(...report.memory.map((it) => it.peak_bytes)));
  assert.deepEqual(
    new Set(await page.locator(".problem").allTextContents()),
    new Set([...report.health.warnings, ...path.health.warnings]),
  );
}

async function statistics(page) {
  const printed = readFileSync("report.txt", "utf8").replace(/ +/g, " ");
  await open(page, { view: "statistics" });
  for (const { domain, rows } of json("report").domains) {
    const columns = ["total", "self", "mean", "min", "max", "stddev"];
    assert.deepEqual(
      texts(await readTable(page, domain), "name", "calls", ...columns),
      texts(rows, "name", "calls", ...columns.map((it) => `${it}_ns`)),
    );
    const [words] = texts(await readTable(page, domain, true), "calls", "total");
    assert.ok(printed.includes(words.join(" ")), `report does not print ${words}`);
    await page.locator(`[data-table="${domain}"] th button`, { hasText: "calls" }).press("Enter");
  }
  await settle(page);
  await act(page, page.reload());
  for (const { domain, rows } of json("report").domains) {
    assert.deepEqual(
      (await readTable(page, domain)).map((it) => Number(it.calls)),
      rows.map((it) => it.calls).sort((a, b) => b - a),
    );
  }
}

async function whatIf(page) {
  const { candidates, what_if } = json("path");
  await open(page, { view: "what-if" });
  for (const [keys, win] of [
    [Array(4).fill("ArrowRight"), candidates[0].win_ns],
    [["End"], candidates[0].most_win_ns],
  ]) {
    for (const key of keys) await page.locator("input").first().press(key);
    await settle(page);
    assert.equal(await figure(page, "Predicted"), what_if.baseline_ns - win);
  }
  if (isFile || !existsSync("what_if.json")) return;
  await open(page, { view: "what-if", faster: "4,6" });
  assert.equal(await figure(page, "Predicted"), json("what_if").what_if.elapsed_ns);
}

async function callTree(page) {
  for (const shape of ["top-down", "bottom-up"]) {
    await open(page, { view: "tree", shape });
    const known = new Set(texts(json(shape).rows, "name", "self_ns").map(String));
    const shown = texts(await readTable(page, "tree"), "name", "self");
    assert.ok(shown.length > 0 && shown.every((row) => known.has(String(row))));
    await act(page, page.locator(".flames button").nth(1).press("Enter"));
    assert.equal(await page.$eval(".flames :focus", (flame) => flame.style.width), "100%");
  }
}

const details = (page) =>
  page.$$eval("dl div", (all) => Object.fromEntries(all.map((it) => [...it.children].map((it) => it.textContent))));

async function timeline(page) {
  const [first] = json("first");
  await open(page, { view: "timeline" });
  const whole = await pixels(page);
  await act(page, page.keyboard.press("w"));
  const [from, to] = stated(page, "time").split(",").map(Number);
  assert.ok(Math.abs((to - from) / json("report").elapsed_ns - 0.7) < 0.01);
  await page.mouse.move(800, 300);
  await page.mouse.down();
  await page.mouse.move(700, 300);
  await act(page, page.mouse.up());
  assert.ok(Number(stated(page, "time").split(",")[0]) > from);
  const moved = await pixels(page);
  assert.ok(moved !== whole);
  await act(page, page.reload());
  assert.ok((await pixels(page)) === moved, "the address does not bring the picture back");
  await act(page, page.mouse.wheel(0, 1000));
  assert.ok((await pixels(page)) === whole);
  await act(page, page.check("#dims"));
  assert.ok((await pixels(page)) !== whole);

  await page.keyboard.press("/");
  await page.keyboard.insertText(first.name.slice(0, 200).toUpperCase());
  await act(page, page.keyboard.press("Enter"));
  while ((await details(page)).Kind === "samples") await act(page, page.keyboard.press("Enter"));
  const [start, end] = stated(page, "span").split(",").map(Number);
  assert.ok(first.name.startsWith(await page.textContent(".details h3")));
  assert.equal(end - start, first.duration_ns);
  if (!isFile) assert.equal((await details(page)).Timestamp, first.start);
  if (first.call === null) return;
  await act(page, page.click("text=Go to its launch"));
  assert.equal(await page.textContent(".details h3"), first.call);
}

async function everyView(page, check) {
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    await open(page, {});
    assert.equal(await page.getAttribute("html", "data-theme"), colorScheme);
    for (const tab of await page.locator("nav a").all()) {
      await act(page, tab.press("Enter"));
      await check(await tab.textContent());
    }
  }
}

const SCENARIOS = {
  async trace(page) {
    for (const check of [overview, statistics, whatIf, callTree, timeline]) await check(page);
  },

  async counters(page) {
    const { workloads, tables, roofline } = json("analyze");
    await open(page, { view: "counters" });
    assert.deepEqual(
      await page.locator(".verdict b").allTextContents(),
      workloads.flatMap((it) => it.verdicts.map((it) => it.title)),
    );
    for (const { id, rows } of tables) {
      const keys = Object.keys(rows[0].values).filter((key) => !/:(pct|diff)$/.test(key));
      const titles = keys.map((key) => key.replace(/:2$/, " (2)"));
      assert.deepEqual(
        texts(await readTable(page, id), ...titles),
        texts(
          rows.map((it) => it.values),
          ...keys,
        ),
        id,
      );
    }
    const ofPeak = workloads.length > 1 ? "of peak (1)" : "of peak";
    const peaks = tables
      .find((it) => it.id === "2.1")
      .rows.map((it) => it.values)
      .filter((it) => it["Pct of Peak"] !== null);
    assert.deepEqual(
      texts(
        (await readTable(page, "bars-2.1")).filter((it) => it[ofPeak]),
        ofPeak,
      ),
      texts(peaks, "Pct of Peak"),
    );
    await page.hover('[data-table="bars-2.1"] .explained');
    const printed = readFileSync("explain.txt", "utf8").replace(/\s+/g, "");
    assert.ok(printed.includes((await page.textContent("#tip code")).replace(/\s+/g, "")));
    assert.equal((await page.locator("svg [tabindex]").count()) > 0, roofline !== null);
    assert.match(await page.locator(".tier").last().textContent(), /HBM/);
    await act(page, page.selectOption("#kernel", { index: 1 }));
    assert.deepEqual(
      texts(await readTable(page, "2.1"), "Avg"),
      texts(
        json("kernel")
          .tables.find((it) => it.id === "2.1")
          .rows.map((it) => it.values),
        "Avg",
      ),
    );
  },

  async names(page) {
    const { kernel, marker } = json("names");
    await everyView(page, async (title) => {
      assert.equal(await page.evaluate(() => document.querySelectorAll("img, script").length), 2);
      const text = await page.textContent("main");
      assert.ok(title === "Timeline" || text.includes(kernel), title);
      assert.ok(!["Statistics", "Call tree"].includes(title) || text.includes(marker), title);
    });
    await open(page, { view: "timeline", search: kernel });
    assert.equal(await page.textContent(".details h3"), kernel);
    await act(page, page.click("text=Its hardware counters"));
    assert.equal(await page.textContent(".verdict .name"), `0. ${kernel}`);
  },

  async views(page) {
    await everyView(page, async () =>
      assert.doesNotMatch(await page.textContent("main"), /NaN|undefined|Infinity(?! Fabric)|\[object/),
    );
  },
};

withPage(url, SCENARIOS[scenario]).catch((error) => {
  console.error(error);
  process.exit(1);
});
