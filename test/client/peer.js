// What guardfetch is timed against. For each URL on standard input it fetches the page, finds the article,
// converts it and prints the length of the Markdown: node peer.js jsdom|linkedom
import { createInterface } from "node:readline";
import { Readability } from "@mozilla/readability";
import TurndownService from "turndown";

const dom = await import(process.argv[2]);
const parse = (html, url) => (dom.JSDOM ? new dom.JSDOM(html, { url }).window : dom.parseHTML(html, { location: new URL(url) })).document;
const turndown = new TurndownService();

for await (const url of createInterface({ input: process.stdin })) {
  const html = await (await fetch(url)).text();
  console.log(turndown.turndown(new Readability(parse(html, url)).parse().content).length);
}
