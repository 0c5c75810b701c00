// AWS CLI commands for an operator to paste. A name with a space or a quote in it stays one word.
import { join, quote } from 'shlex';

export const autoScalingCommand = (action: string, group: string, ...rest: string[]): string =>
  join(['aws', 'autoscaling', action, '--auto-scaling-group-name', group, ...rest]);

export const unprotectCommand = (group: string, ids: readonly string[]): string =>
  autoScalingCommand('set-instance-protection', group, '--no-protected-from-scale-in', '--instance-ids', ...ids);

export const resumeCommand = (group: string, process: string): string =>
  autoScalingCommand('resume-processes', group, '--scaling-processes', process);

export const grantCommand = (arn: string | undefined, roleArn = 'ROLE_ARN'): string =>
  `aws lambda add-permission --function-name ${arn} --statement-id idlefence ` +
  `--action lambda:InvokeFunction --principal ${roleArn}`;

export const retentionCommand = (group: string, action: 'retain' | 'terminate'): string =>
  `aws autoscaling update-auto-scaling-group --auto-scaling-group-name ${quote(group)} ` +
  `--instance-lifecycle-policy 'RetentionTriggers={TerminateHookAbandon=${action}}'`;
