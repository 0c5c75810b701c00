import type { Command } from 'commander';
import { SettingError } from '../core/errors.ts';
import type { StandingFacts } from '../local/standing-fleet.ts';
import { command, jsonOption, print } from './command.ts';
import { dockerBridgeOption, readFlag, STOP_SIGNALS } from './local-options.ts';

const MOST_OF_A_KIND = 12;

interface Flags {
  readonly idle: string;
  readonly busy: string;
  readonly dir: string;
  readonly dynamodbPort: string;
  readonly dockerBridge?: string;
  readonly liftClaimsAfter: string;
  readonly json?: boolean;
}

export function localCommand(): Command {
  return command(
    'local',
    'keep a local fleet up until Ctrl-C, and write events that fit it',
    'idlefence local\n  idlefence invoke .idlefence/event.json    # in another terminal',
  )
    .option('--idle <count>', 'how many instances are idle', '3')
    .option('--busy <count>', 'how many run a job that never ends', '3')
    .option('--dir <folder>', 'where the events and settings go', '.idlefence')
    .option('--dynamodb-port <port>', 'the port of DynamoDB on 127.0.0.1; 0 is any free one', '0')
    .option('--lift-claims-after <duration>', 'when a claimed or cordoned instance goes back to work', '20s')
    .addOption(dockerBridgeOption())
    .addOption(jsonOption())
    .action(local);
}

/** A path as a shell reads it. */
const quoted = (path: string): string => (/^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`);

function describe({ group, table, endpoints, events, stateFile, spare }: StandingFacts, instances: string): string {
  // In a clone, `idlefence` is not on the PATH.
  const idlefence = process.env.npm_lifecycle_event === 'idlefence' ? 'npm run -s idlefence --' : 'idlefence';
  const { SCALE_IN: scaleIn, ...others } = events;
  // A shell looks for a bare name on the PATH.
  const sourceable = spare.settingsFile.includes('/') ? spare.settingsFile : `./${spare.settingsFile}`;
  const shown = ['IDLEFENCE_QUEUE_URL', 'AWS_EC2_METADATA_SERVICE_ENDPOINT'];
  return `The group ${group} is up, with the table ${table} at ${endpoints.dynamodb}.
${instances}

Ask the policy, from another terminal:
  ${idlefence} invoke ${quoted(scaleIn)}
It finds the fleet through ${stateFile}. Events for the other causes:
${Object.values(others)
  .map((path) => `  ${path}`)
  .join('\n')}

Run a worker of your own on the spare instance, and ask for that instance:
  (. ${quoted(sourceable)} && ${idlefence} run -- cat)
  ${idlefence} invoke ${quoted(spare.event)}
Among its settings:
${shown.map((name) => `  ${name}=${spare.settings[name]}`).join('\n')}

Ctrl-C stops the fleet and removes these files.`;
}

async function local(flags: Flags): Promise<void> {
  const v = await import('valibot');
  const { durationSchema } = await import('../core/duration.ts');
  function upTo(most: number) {
    const problem = `must be a whole number from 0 to ${most}`;
    return v.pipe(v.string(), v.digits(problem), v.transform(Number), v.maxValue(most, problem));
  }
  const idle = await readFlag('--idle', flags.idle, upTo(MOST_OF_A_KIND));
  const busy = await readFlag('--busy', flags.busy, upTo(MOST_OF_A_KIND));
  const dynamodbPort = await readFlag('--dynamodb-port', flags.dynamodbPort, upTo(65_535));
  const claimMs = await readFlag('--lift-claims-after', flags.liftClaimsAfter, durationSchema('1s', '1h'));
  if (idle + busy === 0) throw new SettingError('--idle and --busy are both 0, which leaves no fleet.');

  const { stopOn } = await import('../host/signals.ts');
  const { draining: signal } = stopOn(STOP_SIGNALS);
  (await import('../local/environment.ts')).confineToLoopback();
  const { runStandingFleet } = await import('../local/standing-fleet.ts');
  const { stateChanges } = await import('../local/views.ts');

  const changes = stateChanges();
  await runStandingFleet({
    ...{ idle, busy, dynamodbPort, claimMs, signal, folder: flags.dir, dockerBridge: flags.dockerBridge },
    onReady(facts) {
      const lines = changes(facts.instances).map((line) => `  ${line}`);
      print(flags.json, facts, describe(facts, lines.join('\n')));
    },
    onView(instances) {
      for (const line of changes(instances.map(({ run: _run, ...instance }) => instance))) console.error(line);
    },
  });
}
