import { quote } from 'shlex';
import { durationSchema } from '../../core/duration.ts';
import { SettingError } from '../../core/errors.ts';
import { stopOn } from '../../host/signals.ts';
import { findBridge } from '../../local/containers.ts';
import { confineToLoopback } from '../../local/environment.ts';
import type { ServedFleet } from '../../local/served-fleet.ts';
import { serveFleet } from '../../local/served-fleet.ts';
import { stateChanges } from '../../local/views.ts';
import { readCount, readFlag, STOP_SIGNALS } from '../input.ts';
import { print } from '../output.ts';
import { ownCommand } from '../text.ts';

const MOST_OF_A_KIND = 12;

export interface LocalFlags {
  readonly idle: string;
  readonly busy: string;
  readonly dir: string;
  readonly dynamodbPort: string;
  /** `true` is the flag with no address, which means Docker's default bridge. */
  readonly dockerBridge?: string | true;
  readonly liftClaimsAfter: string;
  readonly json?: boolean;
}

function describe({ group, table, endpoints, events, stateFile, spare }: ServedFleet, instances: string): string {
  const idlefence = ownCommand();
  const { SCALE_IN: scaleIn, ...others } = events;
  // A shell looks for a bare name on the PATH.
  const sourceable = spare.settingsFile.includes('/') ? spare.settingsFile : `./${spare.settingsFile}`;
  const shown = ['IDLEFENCE_QUEUE_URL', 'AWS_EC2_METADATA_SERVICE_ENDPOINT'];
  return `The group ${group} is up, with the table ${table} at ${endpoints.dynamodb}.
${instances}

Ask the policy, from another terminal:
  ${idlefence} invoke ${quote(scaleIn)}
It finds the fleet through ${stateFile}. Events for the other causes:
${Object.values(others)
  .map((path) => `  ${path}`)
  .join('\n')}

Run a worker of your own on the spare instance, and ask for that instance:
  (. ${quote(sourceable)} && ${idlefence} run -- cat)
  ${idlefence} invoke ${quote(spare.event)}
Among its settings:
${shown.map((name) => `  ${name}=${spare.settings[name]}`).join('\n')}

Ctrl-C stops the fleet and removes these files.`;
}

export async function local(flags: LocalFlags): Promise<void> {
  const idle = readCount('--idle', flags.idle, 0, MOST_OF_A_KIND);
  const busy = readCount('--busy', flags.busy, 0, MOST_OF_A_KIND);
  const dynamodbPort = readCount('--dynamodb-port', flags.dynamodbPort, 0, 65_535);
  const claimMs = readFlag('--lift-claims-after', flags.liftClaimsAfter, durationSchema('1s', '1h'));
  if (idle + busy === 0) throw new SettingError('--idle and --busy are both 0, which leaves no fleet.');
  const address = flags.dockerBridge === true ? undefined : flags.dockerBridge;
  const bridge = flags.dockerBridge === undefined ? undefined : await findBridge(address);

  const { draining: signal } = stopOn(STOP_SIGNALS);
  confineToLoopback();

  const changes = stateChanges();
  await serveFleet({
    ...{ idle, busy, dynamodbPort, claimMs, signal, folder: flags.dir, bridge },
    onReady(facts) {
      const lines = changes(facts.instances).map((line) => `  ${line}`);
      print(flags.json, facts, describe(facts, lines.join('\n')));
    },
    onView(instances) {
      for (const line of changes(instances.map(({ run: _run, ...instance }) => instance))) console.error(line);
    },
  });
}
