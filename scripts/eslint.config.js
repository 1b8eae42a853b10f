"use strict";

const { browser, node } = require("globals");

module.exports = [
  require("@eslint/js").configs.recommended,
  { files: ["crates/longpole-view/page/*.js"], languageOptions: { sourceType: "module", globals: browser } },
  // Some of their functions are sent to a browser.
  {
    ignores: ["crates/longpole-view/**"],
    languageOptions: { sourceType: "commonjs", globals: { ...browser, ...node } },
  },
];
