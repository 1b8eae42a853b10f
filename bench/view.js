// usage: node view.js LONGPOLE RECORDING
// Opens a recording in the browser, moves about in it, and prints the figures as JSON.
"use strict";
const assert = require("node:assert");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { readFileSync } = require("node:fs");
const { settle, withPage } = require("../crates/longpole/tests/tools/browser.js");

/** From the whole run to a few microseconds and back, with a pan at each step. */
const [INWARDS, OUTWARDS] = ["wdwa".repeat(22), "sd".repeat(44)];

const peakMegabytes = (pid) => (readFileSync(`/proc/${pid}/status`, "utf8").match(/VmHWM:\s*(\d+)/)[1] * 1024) / 1e6;
const quantile = (times, share) => times.toSorted((a, b) => a - b)[Math.floor(share * (times.length - 1))];

/** For each key, the milliseconds from its press until the server's answer is painted. */
function press(page, keys) {
  return page.evaluate(async (keys) => {
    const [canvas, times] = [document.querySelector("canvas"), []];
    for (const key of keys) {
      const began = performance.now();
      canvas.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
      await new Promise((resolve) => addEventListener("spanspainted", resolve, { once: true }));
      times.push(performance.now() - began);
    }
    return times;
  }, keys);
}

async function measure(page, browser) {
  await page.addInitScript(
    () => (window.painted = new Promise((resolve) => addEventListener("spanspainted", resolve))),
  );
  const began = performance.now();
  const seconds = () => (performance.now() - began) / 1000;
  const server = spawn(process.argv[2], ["view", process.argv[3], "--port", "0"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  try {
    const url = String(await once(server.stdout, "data")).trim();
    const layout = await (await fetch(`${url}layout`)).json();
    // The screen is to be full, so deep tracks are unfolded.
    const deep = layout.flatMap((it) => it.lanes.flatMap((lane) => lane.tracks)).filter((it) => it.depths > 10);
    await page.goto(`${url}#view=timeline&fold=${deep.map((it) => `t${it.id}`)}`);
    await page.evaluate(() => window.painted.then(() => {}));
    const paint_s = seconds();
    await page.click("text=Overview");
    await page.click("text=Timeline");
    await page.waitForSelector("canvas");
    const early = await press(page, "wd".repeat(15) + "0");
    await page.click("text=Overview");
    await settle(page);
    const overview_s = seconds();
    await page.click("text=Timeline");
    await settle(page);
    const times = await press(page, INWARDS);
    await settle(page);
    const [from, to] = new URLSearchParams(page.url()).get("time").split(",");
    assert(to - from < 100_000, "the keys did not zoom");
    times.push(...(await press(page, OUTWARDS)));
    const { processInfo } = await (await browser.newBrowserCDPSession()).send("SystemInfo.getProcessInfo");
    const renderers = processInfo.filter((it) => it.type === "renderer");
    let page_mb = 0;
    for (const tab of ["Statistics", "Call tree", "What if"]) {
      await page.click(`text=${tab}`);
      await settle(page);
      // The kernel's mark can fall again, when shared memory is let go.
      page_mb = Math.max(page_mb, ...renderers.map((it) => peakMegabytes(it.id)));
    }
    await page.locator("input").first().press("End");
    await settle(page);
    const [median_ms, p95_ms, early_p95_ms] = [quantile(times, 0.5), quantile(times, 0.95), quantile(early, 0.95)];
    const server_mb = peakMegabytes(server.pid);
    console.log(JSON.stringify({ paint_s, overview_s, median_ms, p95_ms, early_p95_ms, server_mb, page_mb }));
  } finally {
    server.kill();
  }
}

withPage("http://127.0.0.1:", measure);
