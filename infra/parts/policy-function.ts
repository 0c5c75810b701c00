import { Duration, Stack } from 'aws-cdk-lib';
import type { ITable } from 'aws-cdk-lib/aws-dynamodb';
import {
  Alias,
  type Architecture,
  type CfnFunction,
  CfnPermission,
  type Function as LambdaFunction,
} from 'aws-cdk-lib/aws-lambda';
import type { RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Construct } from 'constructs';
import { ONE_CORE_MB, PREBUILT_POLICY } from '../../lib/core/deployment.ts';
import { ALIAS } from '../../lib/core/names.ts';
import { envName } from '../../lib/core/spelling.ts';
import { refuse } from '../checks/synth.ts';
import { prebuiltFunction } from '../prebuilt-function.ts';
import { grantList, grantSwap } from './records-table.ts';

export interface PolicyFunctionProps {
  readonly table: ITable;
  /** The role that Auto Scaling calls the function as. */
  readonly callerArn: string;
  readonly handler?: LambdaFunction;
  readonly architecture?: Architecture;
  readonly provisionedConcurrency?: number;
  readonly logRetention?: RetentionDays;
}

/** Auto Scaling makes up to three overlapping attempts, and waits 2 s for each. */
const ATTEMPTS = 3;
const DEADLINE_SECONDS = 2;
const ALIAS_ID = 'IdleFenceAlias';

function checkOwnHandler(scope: Construct, handler: LambdaFunction, props: PolicyFunctionProps): void {
  const resource = handler.node.defaultChild as CfnFunction | undefined;
  if (!resource || handler.stack !== Stack.of(scope)) {
    refuse(scope, "The handler needs the table's name, and the group needs the handler. Define it in this stack.");
  }
  if (handler.node.tryFindChild(ALIAS_ID)) {
    refuse(scope, `The handler ${handler.node.path} serves another fence. Give each fence a function of its own.`);
  }
  if (props.architecture) refuse(scope, 'architecture is for the prebuilt function. Set it on the handler instead.');
  const { timeout = DEADLINE_SECONDS, reservedConcurrentExecutions = ATTEMPTS } = handler.stack.resolve({
    timeout: resource.timeout,
    reservedConcurrentExecutions: resource.reservedConcurrentExecutions,
  });
  if (timeout < DEADLINE_SECONDS) {
    refuse(scope, `The handler would time out before Auto Scaling does. Give it ${DEADLINE_SECONDS} seconds or more.`);
  }
  if (reservedConcurrentExecutions < ATTEMPTS) {
    refuse(scope, `Auto Scaling's calls overlap. Reserve ${ATTEMPTS} or more executions for the handler, or none.`);
  }
}

/** The termination policy's function, behind an alias that Auto Scaling may call. */
export class PolicyFunction extends Construct {
  readonly function: LambdaFunction;
  readonly alias: Alias;
  readonly permission: CfnPermission;

  constructor(scope: Construct, id: string, props: PolicyFunctionProps) {
    super(scope, id);
    const { table, handler, architecture, logRetention } = props;
    if (handler) checkOwnHandler(scope, handler, props);
    const options = {
      description: PREBUILT_POLICY,
      architecture,
      timeout: Duration.seconds(5),
    };
    this.function = handler ?? prebuiltFunction(this, 'termination-policy', options, logRetention);
    // A cold start counts against Auto Scaling's 2 s, and Lambda's default is a fourteenth of a core.
    (this.function.node.defaultChild as CfnFunction).memorySize ??= ONE_CORE_MB;
    this.function.addEnvironment(envName('table'), table.tableName);
    grantSwap(table, this.function);
    grantList(table, this.function);
    this.#prepareForSam();

    this.alias = new Alias(this.function, ALIAS_ID, {
      aliasName: ALIAS,
      version: this.function.currentVersion,
      provisionedConcurrentExecutions: props.provisionedConcurrency,
    });
    this.permission = new CfnPermission(this, 'Permission', {
      action: 'lambda:InvokeFunction',
      functionName: this.alias.functionArn,
      principal: props.callerArn,
    });
  }

  #prepareForSam(): void {
    const resource = this.function.node.defaultChild as CfnFunction;
    const name = this.node.path.slice(Stack.of(this).node.path.length).replace(/[^a-z\d]/gi, '');
    if (!resource.getMetadata('SamResourceId')) resource.addMetadata('SamResourceId', name);
    // SAM passes on only the variables that the template declares. To the SDK, an empty one is unset.
    const endpoint = 'AWS_ENDPOINT_URL_DYNAMODB';
    const declared = resource.stack.resolve(resource.environment)?.variables ?? {};
    if (!(endpoint in declared)) this.function.addEnvironment(endpoint, '');
  }
}
