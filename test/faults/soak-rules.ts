// `npm run soak:rules`: makes each break in turn, and says at which seed the simulation notices.
import { BREAKS } from '../rules/breaks.ts';
import { firstViolation, MAX_SEEDS } from './first-violation.ts';

const uncaught = new Set(BREAKS.map(({ rule }) => rule));
for (const { rule, name } of BREAKS) {
  const { seed, breach } = await firstViolation(name);
  console.log(`rule ${rule}, ${name}: ${breach ? `${breach} at seed ${seed}` : `unseen in ${MAX_SEEDS} seeds`}`);
  if (breach) uncaught.delete(rule);
}
if (uncaught.size > 0) {
  console.log(`NOT CAUGHT by any of its breaks: rule ${[...uncaught].join(', ')}`);
  process.exitCode = 1;
}
