// Headless Chromium, for the tests and the benchmark of the page.
"use strict";
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

/** Gives `work` a page and the browser, and fails if the console has a message or anything else is fetched. */
async function withPage(url, work) {
  const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
  try {
    const [page, faults] = [await browser.newPage({ viewport: { width: 1400, height: 900 } }), []];
    page.setDefaultTimeout(120_000);
    page.on("console", (message) => faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => (faults.push("a dialog"), dialog.dismiss()));
    page.on("request", (request) => request.url().startsWith(url) || faults.push(`fetched ${request.url()}`));
    await work(page, browser).finally(() => faults.forEach((fault) => console.error(fault)));
    if (faults.length > 0) throw new Error("the page had faults");
  } finally {
    await browser.close();
  }
}

/** Until nothing has been busy for a few frames, and the address has caught up. */
async function settle(page) {
  await page.evaluate(async () => {
    for (let calm = 0; calm < 10; ) {
      await new Promise(requestAnimationFrame);
      calm = document.querySelector('[aria-busy="true"]') || !document.querySelector("main[data-view]") ? 0 : calm + 1;
    }
  });
}

module.exports = { settle, withPage };
