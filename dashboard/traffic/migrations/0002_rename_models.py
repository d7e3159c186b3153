from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("traffic", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Gateway", "GatewayInstance"),
                migrations.AlterModelTable("GatewayInstance", "traffic_gateway"),
                migrations.RenameModel("Batch", "RecordBatch"),
                migrations.AlterModelTable("RecordBatch", "traffic_batch"),
                migrations.RenameModel("Loss", "RecordLoss"),
                migrations.AlterModelTable("RecordLoss", "traffic_loss"),
                migrations.RenameModel("Request", "RequestLog"),
                migrations.AlterModelTable("RequestLog", "traffic_request"),
                migrations.RenameModel("Activity", "TokenActivity"),
                migrations.AlterModelTable("TokenActivity", "traffic_activity"),
                migrations.RenameModel("Stranger", "UnattributedCredential"),
                migrations.AlterModelTable("UnattributedCredential", "traffic_stranger"),
                migrations.RenameModel("Attempt", "StoredAttempt"),
                migrations.AlterModelTable("StoredAttempt", "traffic_attempt"),
                migrations.RenameModel("Window", "StoredWindow"),
                migrations.AlterModelTable("StoredWindow", "traffic_window"),
                migrations.RenameModel("Turn", "IngestLock"),
                migrations.AlterModelTable("IngestLock", "traffic_turn"),
                migrations.RenameModel("Usage", "UsageRollup"),
                migrations.AlterModelTable("UsageRollup", "traffic_usage"),
                migrations.RenameModel("Refusals", "CauseRollup"),
                migrations.AlterModelTable("CauseRollup", "traffic_refusals"),
                migrations.RenameModel("CallerUse", "CallerRollup"),
                migrations.AlterModelTable("CallerRollup", "traffic_calleruse"),
                migrations.RenameModel("RouteUse", "RouteRollup"),
                migrations.AlterModelTable("RouteRollup", "traffic_routeuse"),
                migrations.RenameModel("WorkflowUse", "WorkflowRollup"),
                migrations.AlterModelTable("WorkflowRollup", "traffic_workflowuse"),
                migrations.RenameModel("Run", "WorkflowRun"),
                migrations.AlterModelTable("WorkflowRun", "traffic_run"),
                migrations.RenameModel("History", "RunSyncCheckpoint"),
                migrations.AlterModelTable("RunSyncCheckpoint", "traffic_history"),
            ]
        ),
    ]
