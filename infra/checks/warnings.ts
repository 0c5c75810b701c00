// Warnings about set-ups that are allowed, but can run up a bill that nobody notices.
import type { CfnResource } from 'aws-cdk-lib';
import type { Alarm } from 'aws-cdk-lib/aws-cloudwatch';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import type { Construct } from 'constructs';
import { attachedTo, rendered, warnAtSynth } from './synth.ts';

function notifies(alarm: Alarm): boolean {
  const resource = alarm.node.defaultChild as CfnResource;
  const actions = [rendered(resource).Properties?.AlarmActions].flat();
  return actions.some(Boolean) || attachedTo(resource, 'AWS::CloudWatch::CompositeAlarm').length > 0;
}

/**
 * Warns only if no alarm notifies anyone. A user who has connected some of them, by whatever means, has made a choice.
 */
export function warnOfSilentAlarms(fence: Construct, alarms: readonly Alarm[]): void {
  warnAtSynth(
    fence,
    'silentAlarms',
    () =>
      !alarms.some(notifies) &&
      "The fence's alarms notify nobody, so a hung job or a broken instance would be billed unseen. Give alarmTopic " +
        "or alarmActions, or in idlefence's own app -c alarmEmail=ADDRESS.",
  );
}

/**
 * Warns of a queue with no dead-letter queue. An imported queue cannot be checked here, but `idlefence doctor` checks
 * the deployed one.
 */
export function warnOfEndlessRetries(fence: Construct, queue: IQueue): void {
  const resource = queue.node.defaultChild as CfnResource | undefined;
  warnAtSynth(
    fence,
    'noDeadLetterQueue',
    () =>
      resource !== undefined &&
      rendered(resource).Properties?.RedrivePolicy === undefined &&
      `${queue.node.path} has no dead-letter queue, so a job that always fails is retried, and keeps an instance ` +
        'running, until its message expires and is lost. Give the queue a deadLetterQueue.',
  );
}
