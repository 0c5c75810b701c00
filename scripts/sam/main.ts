// `npm run sam`: synthesizes, starts a local fleet, and has `sam local invoke` ask the policy for each cause.
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Command, Option } from 'commander';
import { quote } from 'shlex';
import { STOP_SIGNALS } from '../../lib/cli/input.ts';
import { EXIT } from '../../lib/cli/output.ts';
import { dockerBridgeOption } from '../../lib/cli/program/flags.ts';
import { messageOf, SettingError } from '../../lib/core/errors.ts';
import { CAUSES, type Cause } from '../../lib/core/names.ts';
import { printable } from '../../lib/core/text.ts';
import { SECOND } from '../../lib/core/timing.ts';
import { stopOn } from '../../lib/host/signals.ts';
import { confineToLoopback } from '../../lib/local/environment.ts';
import { runStandingFleet, type StandingFacts } from '../../lib/local/standing-fleet.ts';
import { checkSam, invokeArguments, ROOT, run, synthesize } from './programs.ts';
import { policyIn } from './template.ts';
import { judge, type Verdict } from './verdict.ts';

interface Flags {
  readonly cause?: Cause;
  readonly template?: string;
  readonly function?: string;
  readonly dockerBridge?: string;
}

const ATTEMPTS = 3;
const INTERRUPTED = 130;

const program = new Command('npm run sam --')
  .description(
    'Runs the policy with `sam local invoke` on a local fleet, and fails unless an idle instance comes back.',
  )
  .argument('[SAM_ARG...]', 'after a further --, more arguments for `sam local invoke`')
  .addOption(new Option('--cause <cause>', 'the one cause to send (default: each in turn)').choices(CAUSES))
  .option('--template <file>', "a template from your own app's `cdk synth` (default: synthesize this app)")
  .option('--function <name>', 'the policy to run, where the template has several')
  .addOption(dockerBridgeOption())
  .addHelpText('after', '\nExample:\n  npm run sam -- --cause SCALE_IN -- --skip-pull-image')
  .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : EXIT.wrongInput))
  .parse();
const flags = program.opts<Flags>();
const { draining: interrupted } = stopOn(STOP_SIGNALS);

async function askEach(template: string, fleet: StandingFacts, signal: AbortSignal): Promise<void> {
  const variables = fleet.samVariablesFile;
  const name = policyIn(template, Object.keys(JSON.parse(readFileSync(variables, 'utf8')).Parameters), flags.function);
  const idle = fleet.instances.filter(({ state }) => state === 'idle').map(({ id }) => id);
  for (const cause of flags.cause ? [flags.cause] : CAUSES) {
    const invocation = { name, template, variables, event: fleet.events[cause], dockerBridge: flags.dockerBridge };
    const args = [...invokeArguments(invocation), ...program.args];
    let verdict: Verdict;
    let attempts = 0;
    do {
      console.error(printable(`$ sam ${args.map(quote).join(' ')}`));
      verdict = judge(await run('sam', args, signal), idle);
    } while (verdict.kind === 'slow' && ++attempts < ATTEMPTS);
    if (verdict.kind !== 'passed') throw new Error(`${cause}: ${verdict.problem}`);
    console.log(`${cause}: ${name} returned the idle ${verdict.ids.join(', ')}, and no busy instance.`);
  }
}

async function main(folder: string): Promise<void> {
  await checkSam(interrupted);
  // npm runs a script in the package's folder, wherever it was typed.
  const given = flags.template && resolve(process.env.INIT_CWD ?? '', flags.template);
  const template = given || (await synthesize(join(folder, 'cdk.out'), interrupted));

  const over = new AbortController();
  const signal = AbortSignal.any([interrupted, over.signal]);
  let asking: Promise<void> | undefined;
  await runStandingFleet({
    ...{ idle: 2, busy: 2, claimMs: 20 * SECOND, folder, signal, dockerBridge: flags.dockerBridge },
    onView: () => {},
    onReady(fleet) {
      asking = askEach(template, fleet, signal);
      // Its error is thrown below, once the fleet has stopped.
      asking.catch(() => {}).finally(() => over.abort());
    },
  }).finally(() => over.abort());
  await asking;
  interrupted.throwIfAborted();
}

// SAM hands its user's credentials to the container, so it is given none that are real.
confineToLoopback();
// Docker Desktop shares a home folder with containers, but not every temporary one.
mkdirSync(join(ROOT, '.cache'), { recursive: true });
const folder = mkdtempSync(join(ROOT, '.cache', 'sam-'));
try {
  await main(folder);
} catch (error) {
  if (!interrupted.aborted) console.error(printable(`npm run sam: ${messageOf(error)}`));
  process.exitCode = interrupted.aborted ? INTERRUPTED : error instanceof SettingError ? EXIT.wrongInput : EXIT.failed;
} finally {
  rmSync(folder, { recursive: true, force: true });
}
