import { statSync } from 'node:fs';
import { Lazy, Stack } from 'aws-cdk-lib';
import type { AutoScalingGroup, CfnAutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import { OperatingSystemType, type UserData } from 'aws-cdk-lib/aws-ec2';
import { Grant, type IGrantable } from 'aws-cdk-lib/aws-iam';
import { Construct } from 'constructs';
import { quote } from 'shlex';
import { envName } from '../../lib/core/spelling.ts';
import { launchData } from '../checks/group-checks.ts';
import { attachedTo, checkAtSynth, refuse, rendered, warnAtSynth } from '../checks/synth.ts';
import { builtPath } from '../prebuilt-function.ts';
import { agentStartScript, startScript } from './start-script.ts';
import { workerAsset } from './worker-asset.ts';
import type { AgentProps, WorkerProps } from './worker-props.ts';

export interface WorkerInstallProps {
  readonly group: AutoScalingGroup;
  readonly role: IGrantable;
  readonly worker?: WorkerProps;
  readonly agent?: AgentProps;
  readonly environment: Readonly<Record<string, string>>;
  /** Whether an instance has no other work, and so may be powered off if the installation fails. Asked at synth. */
  isOnlyWork(): boolean;
}

const HEADING = '# Installs the idlefence worker.';
/**
 * Auto Scaling replaces an instance that is off. The delay must outlast the 10 minutes that an instance gets to boot and
 * the three periods of `FleetUnknown`, or a launch that keeps failing would never raise that alarm.
 */
const POWER_OFF = 'test -n "$(docker ps --quiet 2>/dev/null)" || shutdown -P +30';
const LARGEST_USER_DATA_BYTES = 16 * 1024;
const BY_HAND = 'Or leave out worker and agent, and install idlefence in your image.';

function userDataOf(scope: Construct, group: AutoScalingGroup): UserData {
  if (group.osType === OperatingSystemType.WINDOWS) refuse(scope, 'The worker needs Linux, not Windows.');
  let text: string;
  try {
    text = group.userData.render();
  } catch {
    refuse(scope, `The launch template must be defined in this app, with userData: UserData.forLinux(). ${BY_HAND}`);
  }
  if (text.includes(HEADING)) {
    refuse(
      scope,
      "The user data installs another group's worker already. Give each group a launch template of its own.",
    );
  }
  if (!/^(#!\S*[/ ](env )?(ba)?sh\b|Content-Type: multipart)/.test(text)) {
    refuse(scope, `The user data must be a shell script, or a MultipartUserData whose default part is one. ${BY_HAND}`);
  }
  return group.userData;
}

function hereDocument(target: string, lines: readonly string[]): string[] {
  let end = 'END';
  while (lines.some((line) => line.includes(`\n${end}`))) end += '_';
  return [`cat >${target} <<'${end}'`, ...lines, end];
}

/** A warm pool stops a new instance without waiting for its user data, which never runs again. */
function isStoppedEarly(group: CfnAutoScalingGroup): boolean {
  const partsOf = (type: string): Readonly<Record<string, unknown>>[] =>
    attachedTo(group, `AWS::AutoScaling::${type}`).map((part) => rendered(part).Properties ?? {});
  const hooks = [partsOf('LifecycleHook'), rendered(group).Properties?.LifecycleHookSpecificationList];
  return (
    partsOf('WarmPool').some(({ PoolState = 'Stopped' }) => PoolState === 'Stopped') &&
    !JSON.stringify(hooks).includes('autoscaling:EC2_INSTANCE_LAUNCHING')
  );
}

/** Adds to the group's user data what installs and starts the worker, the agent or both. */
export class WorkerInstall extends Construct {
  constructor(scope: Construct, id: string, props: WorkerInstallProps) {
    super(scope, id);
    const { group, role, worker, agent, environment, isOnlyWork } = props;
    const resource = group.node.defaultChild as CfnAutoScalingGroup;
    const { region } = Stack.of(this);
    const userData = userDataOf(scope, group);
    // A name that CloudFormation makes up cannot be in the launch template, which the group needs first. Nor can the
    // instance's tags be relied on: in metadata, one key with a slash or a space fails the launch.
    const name: unknown = resource.stack.resolve(resource.autoScalingGroupName);
    const named = name === undefined ? {} : { [envName('group')]: resource.autoScalingGroupName };
    const fixed = { AWS_REGION: region, ...environment, ...named };
    if (name === undefined) {
      Grant.addToPrincipal({
        grantee: role,
        actions: ['autoscaling:DescribeAutoScalingInstances'],
        resourceArns: ['*'],
      });
    }
    for (const [owner, files] of Object.entries({ worker: worker?.files, agent: agent?.files })) {
      if (files !== undefined && !statSync(files, { throwIfNoEntry: false })?.isDirectory()) {
        refuse(scope, `${owner}.files must be a folder, and ${JSON.stringify(files)} is none.`);
      }
    }

    const unpack = (id: string, path: string, folder: string): string[] => [
      `aws s3 cp --only-show-errors ${quote(workerAsset(this, id, { path, group, role }))} ${id}.zip`,
      `unzip -q ${id}.zip -d ${folder}`,
    ];
    userData.addCommands(
      HEADING,
      // Under a `set -e` of the user's, a failure would end the script before it is handled below.
      'idlefence_options=$-',
      'set +e',
      '(',
      'set -eu',
      `export AWS_REGION=${quote(region)} AWS_RETRY_MODE=standard AWS_MAX_ATTEMPTS=20`,
      'cd "$(mktemp -d)"',
      ...unpack('Package', builtPath('instance'), '.'),
      ...(worker?.files === undefined ? [] : unpack('Files', worker.files, 'files')),
      ...(agent?.files === undefined ? [] : unpack('AgentFiles', agent.files, 'agent-files')),
      ...(worker ? hereDocument('start', startScript(scope, worker, fixed)) : []),
      ...(agent ? hereDocument('start-agent', agentStartScript(scope, agent, fixed)) : []),
      agent ? `bash install.sh idlefence-agent${worker ? ' idlefence' : ''}` : 'bash install.sh',
      `bash first-boot.sh${name === undefined ? ' --find-group' : ''}`,
      ')',
      // Apart, since `( ) || exit` would turn `set -e` off.
      Lazy.uncachedString({
        produce: () => `test $? -eq 0 || ${isOnlyWork() ? `{ ${POWER_OFF}; exit 1; }` : 'exit 1'}`,
      }),
      'case $idlefence_options in *e*) set -e ;; esac',
    );
    checkAtSynth(
      scope,
      () =>
        Buffer.byteLength(userData.render()) + POWER_OFF.length > LARGEST_USER_DATA_BYTES &&
        "The user data is over EC2's limit of 16 KiB. Move long text to worker.files or agent.files.",
    );
    checkAtSynth(
      scope,
      () =>
        launchData(resource).some(({ ImageId }) => /amzn2-?ami/.test(JSON.stringify(ImageId ?? ''))) &&
        `Amazon Linux 2 cannot run Node 22. Use MachineImage.latestAmazonLinux2023().`,
    );
    warnAtSynth(
      scope,
      'warmPool',
      () =>
        isStoppedEarly(resource) &&
        'The warm pool can stop an instance before the worker is installed. It would then take no jobs. Add a launch ' +
          `lifecycle hook that outlasts the user data, or use PoolState.RUNNING. ${BY_HAND}`,
    );
  }
}
