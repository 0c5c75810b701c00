// Usage: with-break.ts NAME SEEDS [BREACH...]. Makes a break as the source is loaded, and prints the first violation as
// JSON. If any breaches are named, only those count.
import { registerHooks } from 'node:module';
import { BREAKS } from '../rules/breaks.ts';
import { OTHER_BREAKS } from './other-breaks.ts';

const [name, mostSeeds, ...named] = process.argv.slice(2);
const { file, kept, broken, breach, longRunFrom, scaled, part } = [...BREAKS, ...OTHER_BREAKS].find(
  (one) => one.name === name,
);
registerHooks({
  load(url, context, nextLoad) {
    const loaded = nextLoad(url, context);
    return url.endsWith(file) ? { ...loaded, source: String(loaded.source).replace(kept, broken) } : loaded;
  },
});

const { sweep } = await import('./sweep.ts');
const counted = breach ? [breach] : named;
const only = part ?? (scaled ? 'scaled' : longRunFrom ? 'long-run' : 'storm');
for await (const { seed, seeds, violations } of sweep(longRunFrom ?? 1, { only })) {
  // A break can do several kinds of harm. Where it is there to try one checker, the others do not count.
  const found = violations.find((one) => counted.length === 0 || counted.includes(one.breach));
  if (!found && seeds < Number(mostSeeds)) continue;
  console.log(JSON.stringify({ seed, ...found }));
  break;
}
