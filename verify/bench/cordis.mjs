// For each line, which holds a count, prints the seconds that Cordis takes for one plugin's life.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { Context } = await import(createRequire(`${process.cwd()}/`).resolve("cordis"));
const root = new Context();
let disposed = 0;

function plugin(ctx) {
  for (const topic of "abcde") {
    ctx.on(topic, () => {});
    ctx.effect(() => () => disposed++);
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const count = Number(line);
  const started = performance.now();
  for (let cycle = 0; cycle < count; cycle++) {
    const fiber = await root.plugin(plugin);
    await fiber.dispose();
  }
  if (disposed !== 5 * count) throw new Error(`${disposed} effects were disposed`);
  console.log((performance.now() - started) / 1000 / count);
  disposed = 0;
}
