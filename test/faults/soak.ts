// `npm run soak`: runs many seeds of the fault simulation, or replays one. See docs/internals/testing.md.
import { Command, InvalidArgumentError, Option } from 'commander';
import { HOUR } from '../../lib/core/timing.ts';
import { EXCUSES, FAULTS, LONG_RUN_PATHS, PATHS, ROLLOUT_PATHS } from './names.ts';
import { sweep } from './sweep.ts';

const SEEDS = 2000;

function whole(text) {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('It must be a whole number from 1 to 999999999.');
  return Number(text);
}

const program = new Command('npm run soak --')
  .option('--seeds <count>', 'how many seeds to run', whole, SEEDS)
  .option('--from <seed>', 'the first seed', whole, 1)
  .option('--replay <seed>', 'run one seed, and print all that happens in it', whole)
  .addOption(
    new Option('--only <part>', 'run one part of each seed').choices(['storm', 'long-run', 'roll-out', 'scaled']),
  );
const { seeds, from, replay, only } = program.parse().opts();

const text = (number) => Math.round(number).toLocaleString('en-US');
const trace = (atMs, line) => console.log((atMs / 1000).toFixed(3).padStart(9), line);
const wanted = replay ? 1 : seeds;
let totals;
for await (totals of sweep(replay ?? from, { trace: replay && trace, only })) {
  const terminations = totals.counts.get('termination') ?? 0;
  const [first] = totals.violations;
  if (first) {
    console.log(`seed ${totals.seed}, at ${first.atMs / 1000} s: ${first.breach}: ${first.detail}`);
    process.exitCode = 1;
  }
  if (totals.seeds % 500 === 0) console.log(`${text(totals.seeds)} seeds, ${text(terminations)} terminations`);
  if (totals.seeds >= wanted) break;
}

const total = (...names) => text(names.reduce((sum, name) => sum + (totals.counts.get(name) ?? 0), 0));
for (const [title, names] of Object.entries({
  Faults: Object.values(FAULTS).flat(),
  Paths: [...PATHS, ...LONG_RUN_PATHS, ...ROLLOUT_PATHS],
  [`Jobs killed or aborted, with an excuse: ${total(...EXCUSES.kills)}`]: EXCUSES.kills,
  [`Dead letters, with an excuse: ${total(...EXCUSES.deadLetters)}`]: EXCUSES.deadLetters,
  [`Jobs run again, with an excuse: ${total(...EXCUSES.reruns)}`]: EXCUSES.reruns,
  'Repairs by an operator': EXCUSES.repairs,
})) {
  console.log(`\n${title}`);
  for (const name of names) console.log(total(name).padStart(12), name);
}
const { user, system } = process.cpuUsage();
console.log(
  `\n${text(totals.seeds)} seeds (${total('seed-on-the-defaults')} on the defaults, ${total('long-run')} with a long run), ` +
    `${total('termination')} terminations, ${total('job')} jobs started, ` +
    `${text(totals.virtualMs / HOUR)} virtual hours, ${text((user + system) / 1e6)} s of CPU: ` +
    (totals.failed > 0 ? `${totals.failed} FAILED. Replay one with: npm run soak -- --replay SEED` : 'no violation') +
    `. Excused: ${total(...EXCUSES.kills)} kills and ${total(...EXCUSES.deadLetters)} dead letters.`,
);
